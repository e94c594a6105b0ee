// Softmax cross-entropy.
#pragma once

#include "memory.hpp"
#include "nn/backend/kernels.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

/// Writes each target's gradient, and its row of `total_count` totals, which must not lie in
/// `parts`.
void row_losses(Queue queue, const LossOperands& operands, float* row_totals, Scratch& parts);

}  // namespace roundel::nn::gpu
