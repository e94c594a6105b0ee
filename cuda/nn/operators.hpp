// The CUDA back end's parts, and what they share. Activations are in sample, row, column, channel
// order, which tensor cores read without a transpose.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <memory>

#include "memory.hpp"
#include "nn/backend/cuda_backend.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

class Cublas;

/// The first generation with bf16 and TF32.
constexpr int ampere = 8;

struct Gpu {
  /// Returns the stream and the type for a kernel on activations.
  Queue queue() const {
    return {stream, settings.float_activations ? Precision::fp32 : settings.precision};
  }

  CudaSettings settings;
  int generation;  ///< The major part of its compute capability.
  std::unique_ptr<Device> device;
  /// Everything runs on this, in order, except the copies of input.
  cudaStream_t stream = static_cast<cudaStream_t>(device->stream());
  Scratch terms{*device};  ///< Holds the terms of the sum that is under way.
  Scratch partial_sums{*device};
};

/// Names the work that is queued in its scope. It costs next to nothing without a profiler.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name) { nvtxRangePushA(name); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() { nvtxRangePop(); }
};

/// Throws OutOfGpuMemory if there are too many values to index.
std::size_t tensor_bytes(const SampleShape& extent, int samples, Precision type);

/// Returns the planner of convolutions, which owns cuDNN's handle.
std::function<Plan(const PlanRequest&)> make_convolution_planner(Gpu& gpu);
Plan plan_linear(Gpu& gpu, Cublas& cublas, const PlanRequest& request);
Plan plan_batch_norm(Gpu& gpu, const PlanRequest& request);
Plan plan_pool(Gpu& gpu, const PlanRequest& request);
Plan plan_flatten(Gpu& gpu, const PlanRequest& request);
Plan plan_dropout(Gpu& gpu, const PlanRequest& request);

}  // namespace roundel::nn::gpu
