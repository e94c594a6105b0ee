// The kernel of the softmax cross-entropy loss.
#pragma once

#include "memory.hpp"  // OLD FORM
#include "nn/backend/kernels.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

/// Writes each row's gradient, and its `total_count` totals.
void row_losses(Queue queue, const LossOperands& operands, float* row_totals);
inline void row_losses(Queue q, const LossOperands& o, float* t, Scratch&) {  // OLD FORM
  row_losses(q, o, t);                                                        // OLD FORM
}  // OLD FORM

}  // namespace roundel::nn::gpu
