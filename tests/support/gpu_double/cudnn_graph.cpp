// The double of cuDNN's graph API. It takes any graph, and has an engine for none.
#include <cudnn.h>

#include "support/gpu_double/cudnn_cublas_common.hpp"

namespace {

struct GraphDescriptor {
  bool finalized = false;
};
using GraphDescriptors = roundel::gpu_double::Registry<GraphDescriptor>;

GraphDescriptor& graph_descriptor(const char* call, cudnnBackendDescriptor_t descriptor) {
  return GraphDescriptors::use(call, reinterpret_cast<GraphDescriptor*>(descriptor));
}

}  // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t /*descriptorType*/,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = reinterpret_cast<cudnnBackendDescriptor_t>(GraphDescriptors::create());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  GraphDescriptors::destroy("cudnnBackendDestroyDescriptor",
                            reinterpret_cast<GraphDescriptor*>(descriptor));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t /*attributeName*/,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void* arrayOfElements) {
  const char* call = "cudnnBackendSetAttribute";
  if (graph_descriptor(call, descriptor).finalized) return CUDNN_STATUS_BAD_PARAM;
  if (attributeType != CUDNN_TYPE_BACKEND_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  const auto* parts = static_cast<const cudnnBackendDescriptor_t*>(arrayOfElements);
  for (int64_t index = 0; index < elementCount; ++index) {
    if (!graph_descriptor(call, parts[index]).finalized) return CUDNN_STATUS_BAD_PARAM;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  graph_descriptor("cudnnBackendFinalize", descriptor).finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t /*attributeType*/,
                                       int64_t /*requestedElementCount*/, int64_t* elementCount,
                                       void* /*arrayOfElements*/) {
  if (!graph_descriptor("cudnnBackendGetAttribute", descriptor).finalized) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  if (attributeName != CUDNN_ATTR_ENGINEHEUR_RESULTS) return CUDNN_STATUS_NOT_SUPPORTED;
  *elementCount = 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t /*handle*/,
                                  cudnnBackendDescriptor_t /*executionPlan*/,
                                  cudnnBackendDescriptor_t /*variantPack*/) {
  return CUDNN_STATUS_NOT_SUPPORTED;
}
