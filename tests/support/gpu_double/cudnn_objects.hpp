// What cuDNN's handles and descriptors hold in the double. It simulates channels-last tensors only.
#pragma once

#include <cudnn.h>

#include "support/gpu_double/cudnn_cublas_common.hpp"

namespace roundel::gpu_double {

/// The shape of a batch or of filters. The number of filters takes the place of the samples.
struct Dimensions {
  int samples = 0;
  int channels = 0;
  int height = 0;
  int width = 0;
  Format format = Format::fp32;

  std::size_t count() const { return std::size_t{1} * samples * channels * height * width; }
  bool operator==(const Dimensions&) const = default;
};

}  // namespace roundel::gpu_double

struct cudnnContext : roundel::gpu_double::LibraryHandle {};
struct cudnnTensorStruct : roundel::gpu_double::Dimensions {};
struct cudnnFilterStruct : roundel::gpu_double::Dimensions {};

struct cudnnConvolutionStruct {
  int row_padding = 0;
  int column_padding = 0;
  int stride = 0;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};
