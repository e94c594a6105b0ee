// The loops of batch norm. A Normalisation's activations are of the queue's type here, so only its
// steps for a whole channel are used.
#pragma once

#include "memory.hpp"
#include "nn/ops/normalisation.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

enum class Direction : std::uint8_t { forward, backward };

struct NormPass {
  Queue queue;
  Normalisation norm;
  Direction direction;
  /// Where, after an Add, the gradient that passed the ReLU goes. It may be the output's.
  void* sum_gradient = nullptr;
};

/// Writes this rank's sums, and going backward the parameters' gradients. If it `prepares`, that
/// saves the launch of prepare_norm(). The two scratches must differ.
void sum_norm_terms(const NormPass& pass, bool prepares, Scratch& terms, Scratch& partial_sums);
void prepare_norm(const NormPass& pass);
/// Writes the output, or the input's gradient.
void apply_norm(const NormPass& pass);

}  // namespace roundel::nn::gpu
