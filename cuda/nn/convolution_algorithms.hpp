// Chooses cuDNN's algorithm for each of a convolution's three products. The choice comes from its
// heuristics and never from timing, so that it is the same in every run that has the memory for it.
#pragma once

#include <cstddef>
#include <vector>

#include "cudnn_descriptors.hpp"
#include "nn/backend/cuda_back_end.hpp"

namespace roundel::nn::gpu {

struct Choice {
  int algorithm;
  cudnnMathType_t math;

  bool operator==(const Choice&) const = default;
};

/// The descriptors carry the math type, which is part of the choice.
template <class Algorithm>
struct Product : ConvolutionDescriptors {
  using ConvolutionDescriptors::ConvolutionDescriptors;

  Algorithm algorithm{};
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
  std::size_t workspace_bytes = 0;
};

struct ProductRequest {
  cudnnHandle_t handle;
  const Node& node;
  int samples;
  Precision type;
  /// Without TF32, Winograd and FFT are ruled out as well, since they lose digits too.
  const CudaSettings& settings;
  std::size_t workspace_bytes;  ///< How large the workspace is already.
  /// Earlier choices for this product that cuDNN sized, but then refused to run.
  std::vector<Choice> refused = {};
};

/// Each logs its choice.
Product<cudnnConvolutionFwdAlgo_t> choose_forward(const ProductRequest& request);
Product<cudnnConvolutionBwdDataAlgo_t> choose_input_gradient(const ProductRequest& request);
Product<cudnnConvolutionBwdFilterAlgo_t> choose_filter_gradient(const ProductRequest& request);

}  // namespace roundel::nn::gpu
