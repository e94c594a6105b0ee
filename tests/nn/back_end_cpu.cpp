#include "nn/back_end.hpp"

std::unique_ptr<roundel::nn::Kernels> roundel::testing::make_tested_kernels(
    int threads, nn::Precision precision, bool float_activations) {
  return nn::make_cpu_kernels(threads, precision, float_activations);
}

bool roundel::testing::tested_back_end_computes_in(nn::Precision precision) {
  return nn::cpu_computes_in(precision);
}
