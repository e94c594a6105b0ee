// Owners of cuDNN's descriptors. They need no GPU, so tests check them against the real library.
#pragma once

#include <cudnn.h>

#include <memory>
#include <string>

#include "roundel/train/graph.hpp"

namespace roundel::nn::gpu {

/// Returns the name of a status that a call has just returned, and cuDNN's detail on it.
std::string explain(cudnnStatus_t status);
bool is_unsupported(cudnnStatus_t status);
void check_cudnn(cudnnStatus_t status, const char* call);

template <class Opaque>
using CudnnOwner = std::unique_ptr<Opaque, cudnnStatus_t (*)(Opaque*)>;

cudnnDataType_t cudnn_type(Precision type);
/// Unlike the rest of this file, a handle needs a GPU.
CudnnOwner<cudnnContext> make_cudnn_handle(cudaStream_t stream);

/// A convolution of channels-last tensors of one type, for one batch size. It accumulates in fp32.
struct ConvolutionDescriptors {
  /// Throws if cuDNN finds another size for the output than the node has.
  ConvolutionDescriptors(const Node& node, int samples, Precision type);

  CudnnOwner<cudnnTensorStruct> input;
  CudnnOwner<cudnnFilterStruct> filter;
  CudnnOwner<cudnnConvolutionStruct> convolution;
  CudnnOwner<cudnnTensorStruct> output;
};

}  // namespace roundel::nn::gpu
