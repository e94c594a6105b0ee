// The kernel of the softmax cross-entropy loss.
#pragma once

#include "nn/backend/backend.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

/// Writes each row's gradient, and its `total_count` totals.
void row_losses(Queue queue, const LossOperands& operands, float* row_totals);

}  // namespace roundel::nn::gpu
