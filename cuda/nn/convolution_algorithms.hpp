// Chooses cuDNN's algorithm for each of a convolution's three passes. The choice comes from its
// heuristics and never from timing, so that it is the same in every run that has the memory for it.
#pragma once

#include <cstddef>
#include <vector>

#include "cudnn/cudnn_descriptors.hpp"
#include "nn/backend/cuda_backend.hpp"

namespace roundel::nn::gpu {

struct AlgorithmChoice {
  int algorithm;
  cudnnMathType_t math;

  bool operator==(const AlgorithmChoice&) const = default;
};

/// The descriptors carry the math type, which is part of the choice.
template <class Algorithm>
struct ConvolutionPlan : ConvolutionDescriptors {
  using ConvolutionDescriptors::ConvolutionDescriptors;

  Algorithm algorithm{};
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
  std::size_t workspace_bytes = 0;
};

struct ConvolutionRequest {
  cudnnHandle_t handle;
  const Node& node;
  int samples;
  Precision type;
  /// Without TF32, Winograd and FFT are ruled out as well, since they lose digits too.
  const CudaSettings& settings;
  std::size_t workspace_bytes;  ///< How large the workspace is already.
  /// Earlier choices for this pass that cuDNN sized, but then refused to run.
  std::vector<AlgorithmChoice> refused = {};
};

/// Each of these logs its choice.
ConvolutionPlan<cudnnConvolutionFwdAlgo_t> choose_forward(const ConvolutionRequest& request);
ConvolutionPlan<cudnnConvolutionBwdDataAlgo_t> choose_input_gradient(
    const ConvolutionRequest& request);
ConvolutionPlan<cudnnConvolutionBwdFilterAlgo_t> choose_filter_gradient(
    const ConvolutionRequest& request);

}  // namespace roundel::nn::gpu
