// The CUDA back end's parts, and what they share. Activations are in sample, row, column, channel
// order, which tensor cores read without a transpose.
#pragma once

#include <memory>

#include "memory.hpp"
#include "nn/backend/cuda_back_end.hpp"
#include "queue.hpp"
#include "streams.hpp"

namespace roundel::nn::gpu {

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

/// Returns the planner of convolutions, which owns cuDNN's handle.
std::function<Plan(const PlanRequest&)> make_convolution_planner(Gpu& gpu);
Plan plan_linear(Gpu& gpu, Cublas& cublas, const PlanRequest& request);
Plan plan_batch_norm(Gpu& gpu, const PlanRequest& request);
Plan plan_pool(Gpu& gpu, const PlanRequest& request);
Plan plan_flatten(Gpu& gpu, const PlanRequest& request);
Plan plan_dropout(Gpu& gpu, const PlanRequest& request);

void activate(Queue queue, const Activation& function, std::size_t count, const void* input,
              void* output);
/// The two gradients may be the same memory.
void activate_backward(Queue queue, const Activation& function, std::size_t count,
                       const void* saved, const void* output_gradient, void* input_gradient);

std::unique_ptr<Feeder> make_feeder(Gpu& gpu, std::size_t bytes);
std::unique_ptr<Stopwatch> make_stopwatch(Gpu& gpu);

}  // namespace roundel::nn::gpu
