#include "support/gpu_double/cudnn_objects.hpp"

#include <algorithm>
#include <cstdio>
#include <limits>

using namespace roundel::gpu_double;

namespace {

template <class Object>
cudnnStatus_t create(Object** object) {
  *object = Registry<Object>::create();
  return CUDNN_STATUS_SUCCESS;
}

template <class Object>
cudnnStatus_t destroy(Object* object) {
  Registry<Object>::destroy("a cudnnDestroy call", object);
  return CUDNN_STATUS_SUCCESS;
}

template <class Object>
cudnnStatus_t describe(const char* call, Object* object, cudnnTensorFormat_t format,
                       cudnnDataType_t type, const Dimensions& dimensions) {
  Dimensions& described = Registry<Object>::use(call, object);
  if (std::min({dimensions.samples, dimensions.channels, dimensions.height, dimensions.width}) <
      1) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  if (format != CUDNN_TENSOR_NHWC ||
      (type != CUDNN_DATA_FLOAT && type != CUDNN_DATA_BFLOAT16 && type != CUDNN_DATA_HALF)) {
    violation(std::string(call) + " simulates channels-last fp32, bf16 and fp16 only");
  }
  if (dimensions.count() > std::numeric_limits<int>::max()) return CUDNN_STATUS_NOT_SUPPORTED;
  described = dimensions;
  if (type != CUDNN_DATA_FLOAT) {
    described.format = type == CUDNN_DATA_HALF ? Format::fp16 : Format::bf16;
  }
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_BAD_PARAM) return "CUDNN_STATUS_BAD_PARAM";
  if (status == CUDNN_STATUS_NOT_SUPPORTED) return "CUDNN_STATUS_NOT_SUPPORTED";
  return "CUDNN_STATUS_INTERNAL_ERROR";
}

#if CUDNN_MAJOR >= 9
void cudnnGetLastErrorString(char* message, size_t max_size) {
  std::snprintf(message, max_size, "%s", cudnn_quirks.workspace_status != 0 ? "a test's wish" : "");
}
#endif

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return touch_device("cudnnCreate") == cudaSuccess ? create(handle) : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return destroy(handle); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  Registry<cudnnContext>::use("cudnnSetStream", handle).stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensorDesc) {
  return create(tensorDesc);
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc) {
  return destroy(tensorDesc);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnTensorFormat_t format, cudnnDataType_t dataType,
                                         int n, int c, int h, int w) {
  return describe("cudnnSetTensor4dDescriptor", tensorDesc, format, dataType, {n, c, h, w});
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filterDesc) {
  return create(filterDesc);
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filterDesc) {
  return destroy(filterDesc);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filterDesc,
                                         cudnnDataType_t dataType, cudnnTensorFormat_t format,
                                         int k, int c, int h, int w) {
  return describe("cudnnSetFilter4dDescriptor", filterDesc, format, dataType, {k, c, h, w});
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convDesc) {
  return create(convDesc);
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convDesc) {
  return destroy(convDesc);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convDesc, int pad_h,
                                              int pad_w, int u, int v, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t computeType) {
  auto& described = Registry<cudnnConvolutionStruct>::use("cudnnSetConvolution2d", convDesc);
  if (pad_h < 0 || pad_w < 0 || u < 1) return CUDNN_STATUS_BAD_PARAM;
  if (u != v || dilation_h != 1 || dilation_w != 1 || mode != CUDNN_CROSS_CORRELATION ||
      computeType != CUDNN_DATA_FLOAT) {
    violation(
        "cudnnSetConvolution2dDescriptor simulates dense cross-correlations of one stride only");
  }
  described.row_padding = pad_h;
  described.column_padding = pad_w;
  described.stride = u;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convDesc,
                                          cudnnMathType_t mathType) {
  Registry<cudnnConvolutionStruct>::use("cudnnSetConvolutionMathType", convDesc).math = mathType;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolution2dForwardOutputDim(cudnnConvolutionDescriptor_t convDesc,
                                                    cudnnTensorDescriptor_t inputTensorDesc,
                                                    cudnnFilterDescriptor_t filterDesc, int* n,
                                                    int* c, int* h, int* w) {
  const char* call = "cudnnGetConvolution2dForwardOutputDim";
  const auto& convolution = Registry<cudnnConvolutionStruct>::use(call, convDesc);
  const Dimensions& input = Registry<cudnnTensorStruct>::use(call, inputTensorDesc);
  const Dimensions& filters = Registry<cudnnFilterStruct>::use(call, filterDesc);
  if (convolution.stride < 1 || input.count() == 0 || input.channels != filters.channels) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  *n = input.samples;
  *c = filters.samples;
  *h = 1 + (input.height + 2 * convolution.row_padding - filters.height) / convolution.stride;
  *w = 1 + (input.width + 2 * convolution.column_padding - filters.width) / convolution.stride;
  return CUDNN_STATUS_SUCCESS;
}
