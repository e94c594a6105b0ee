// The forward pass of a linear layer with many rows and few features, on one thread with AVX2.
//
// Such a product does little work for each byte, so it waits for memory. This kernel adds the bias
// as it stores, and fetches its next rows while it multiplies. oneDNN's GEMM does neither.
#pragma once

#include "nn/backend/backend.hpp"

namespace roundel::nn::cpu {

/// Writes the dense `output` as left x right, plus `bias` unless that is null. Returns false and
/// does nothing if the kernel does not suit those matrices, this processor or several threads.
bool run_narrow_linear(const Matrix& left, const Matrix& right, const float* bias, float* output);

}  // namespace roundel::nn::cpu
