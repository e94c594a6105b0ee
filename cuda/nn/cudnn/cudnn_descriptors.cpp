#include "cudnn_descriptors.hpp"

#include <array>
#include <stdexcept>
#include <string>

#include "runtime/check.hpp"

namespace roundel::nn::gpu {
namespace {

template <class Opaque>
CudnnOwner<Opaque> make(cudnnStatus_t (*create)(Opaque**), cudnnStatus_t (*destroy)(Opaque*)) {
  Opaque* descriptor = nullptr;
  check_cudnn(create(&descriptor), "creating a cuDNN descriptor");
  return {descriptor, destroy};
}

CudnnOwner<cudnnTensorStruct> describe_batch(const SampleShape& shape, int samples,
                                             Precision type) {
  auto tensor = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check_cudnn(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NHWC, cudnn_type(type), samples,
                                         shape.channels, shape.height, shape.width),
              "cudnnSetTensor4dDescriptor");
  return tensor;
}

}  // namespace

cudnnDataType_t cudnn_type(Precision type) {
  if (type == Precision::fp32) return CUDNN_DATA_FLOAT;
  return type == Precision::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
}

CudnnOwner<cudnnContext> make_cudnn_handle(cudaStream_t stream) {
  cudnnHandle_t created = nullptr;
  check_cudnn(cudnnCreate(&created), "cudnnCreate");
  CudnnOwner<cudnnContext> handle(created, cudnnDestroy);
  check_cudnn(cudnnSetStream(created, stream), "cudnnSetStream");
  return handle;
}

std::string explain(cudnnStatus_t status) {
  std::string text = cudnnGetErrorString(status);
#if CUDNN_MAJOR >= 9
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  if (detail.front() != 0) text += std::string(" (") + detail.data() + ")";
#endif
  return text;
}

bool is_unsupported(cudnnStatus_t status) {
#if CUDNN_MAJOR >= 9
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
#else
  return status == CUDNN_STATUS_NOT_SUPPORTED;
#endif
}

void check_cudnn(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
#if CUDNN_MAJOR >= 9
  const bool no_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
#else
  const bool no_memory = status == CUDNN_STATUS_ALLOC_FAILED;
#endif
  if (no_memory) cuda::throw_out_of_memory(std::string(call) + " needs more");
  throw std::runtime_error(std::string(call) + " failed: " + explain(status));
}

ConvolutionDescriptors::ConvolutionDescriptors(const Node& node, int samples, Precision type)
    : input(describe_batch(node.input, samples, type)),
      filter(make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor)),
      convolution(make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)),
      output(describe_batch(node.output, samples, type)) {
  const auto& layer = node.attributes<Convolution>();
  check_cudnn(
      cudnnSetFilter4dDescriptor(filter.get(), cudnn_type(type), CUDNN_TENSOR_NHWC, layer.channels,
                                 node.input.channels, layer.kernel.height, layer.kernel.width),
      "cudnnSetFilter4dDescriptor");
  check_cudnn(cudnnSetConvolution2dDescriptor(convolution.get(), layer.padding.height,
                                              layer.padding.width, layer.stride, layer.stride, 1, 1,
                                              CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
              "cudnnSetConvolution2dDescriptor");
  int found_samples = 0;
  SampleShape found;
  check_cudnn(cudnnGetConvolution2dForwardOutputDim(convolution.get(), input.get(), filter.get(),
                                                    &found_samples, &found.channels, &found.height,
                                                    &found.width),
              "cudnnGetConvolution2dForwardOutputDim");
  if (found_samples != samples || found != node.output) {
    throw std::logic_error("cuDNN gives a convolution the output " + describe(found) + ", not " +
                           describe(node.output));
  }
}

}  // namespace roundel::nn::gpu
