// The optimizer's kernels. They are multi-tensor: one launch covers dozens of parameters.
#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "memory.hpp"
#include "nn/backend/backend.hpp"

namespace roundel::nn::gpu {

/// Sums the squares of the gradients if the rule needs their norm, and then decides in `state`
/// whether to apply the step, how to clip it and what the next loss scale is.
void unscale_and_clip(cudaStream_t stream, const std::vector<UpdateOperands>& tensors,
                      const StepRule& rule, const float* totals, StepState* state,
                      const SumOverRanks* sum_over_ranks, Scratch& squares);

void update_weights(cudaStream_t stream, const std::vector<UpdateOperands>& tensors,
                    const UpdateRule& rule, const StepState* state);

}  // namespace roundel::nn::gpu
