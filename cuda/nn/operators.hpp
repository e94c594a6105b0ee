// The CUDA back end's parts, and what they share. Activations are in sample, row, column, channel
// order, which tensor cores read without a transpose.
#pragma once

#include <memory>

#include "memory.hpp"
#include "nn/backend/cuda_back_end.hpp"
#include "queue.hpp"
#include "streams.hpp"

namespace roundel::nn::gpu {

/// Whether the node after the one to plan is a ReLU, which its operator can then apply itself.
inline bool is_rectified(const PlanRequest& request) {
  return request.follower<Relu>(1) != nullptr;
}

class Cublas;

/// The first generation with bf16 and TF32.
constexpr int ampere = 8;

struct Gpu {
  /// For kernels on activations.
  Queue queue() const {
    return {stream, settings.float_activations ? Precision::fp32 : settings.precision};
  }

  CudaSettings settings;
  int generation;  ///< The major part of its compute capability.
  /// Everything runs on this, in order, except the copies of input.
  OwnedStream stream{};
  Scratch terms{};  ///< Of the sum that is under way.
  Scratch partial_sums{};
};

/// Throws OutOfGpuMemory if there are too many values to index.
std::size_t tensor_bytes(const Extent& extent, int samples, Precision type);

/// Plans one family of operators, and owns the handle of the library that runs them.
class OperatorFamily {
 public:
  virtual ~OperatorFamily() = default;
  virtual Plan plan(const PlanRequest& request) = 0;
};

std::unique_ptr<OperatorFamily> make_convolutions(Gpu& gpu);
std::unique_ptr<RowKernels> make_row_kernels(Gpu& gpu, Cublas& cublas);

Plan plan_linear(Gpu& gpu, Cublas& cublas, const PlanRequest& request);
Plan plan_batch_norm(Gpu& gpu, const PlanRequest& request);
Plan plan_join(Gpu& gpu, Kernels& kernels, const Node& node);
Plan plan_relu(Gpu& gpu, const Node& node);
Plan plan_pool(Gpu& gpu, const Node& node, int capacity);
Plan plan_flatten(Gpu& gpu, const Node& node);
Plan plan_dropout(Gpu& gpu, const Node& node);

std::unique_ptr<Feeder> make_feeder(Gpu& gpu, const Extent& extent, int capacity);
std::unique_ptr<Stopwatch> make_stopwatch(Gpu& gpu);

}  // namespace roundel::nn::gpu
