// The back end that the tests of layers and optimizers run on. Each program links one definition.
#pragma once

#include "nn/backend/backend.hpp"

namespace roundel::testing {

std::unique_ptr<nn::Backend> make_tested_backend(int threads,
                                                 nn::Precision precision = nn::Precision::fp32,
                                                 bool float_activations = false);
bool tested_back_end_computes_in(nn::Precision precision);

}  // namespace roundel::testing
