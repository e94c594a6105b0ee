#include "nn/back_end.hpp"

std::unique_ptr<roundel::nn::Backend> roundel::testing::make_tested_backend(
    int threads, nn::Precision precision, bool float_activations) {
  return nn::make_cpu_backend(threads, precision, float_activations);
}

bool roundel::testing::tested_back_end_computes_in(nn::Precision precision) {
  return nn::cpu_computes_in(precision);
}
