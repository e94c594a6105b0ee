// The kernels of batch norm. A Normalisation's activations have the queue's type here rather than
// float, so the kernels use only its functions for a whole channel.
#pragma once

#include "memory.hpp"
#include "nn/ops/batch_norm.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

enum class Direction : std::uint8_t { forward, backward };

struct NormPass {
  Queue queue;
  Normalisation norm;
  Direction direction;
  /// With a fused Add, receives the gradient that passed the ReLU. It may be the output's gradient.
  void* sum_gradient = nullptr;
};

/// Writes this rank's sums and, in backward, the parameters' gradients. With `prepares` it also
/// does the work of prepare_norm(), which saves a launch. The two scratch buffers must differ.
void sum_norm_terms(const NormPass& pass, bool prepares, Scratch& terms, Scratch& partial_sums);
/// Computes each channel's constants from the sums.
void prepare_norm(const NormPass& pass);
/// Writes the output, or the input's gradient.
void apply_norm(const NormPass& pass);

}  // namespace roundel::nn::gpu
