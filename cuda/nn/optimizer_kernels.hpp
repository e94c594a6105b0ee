// The optimizer's kernels, each launch of which covers dozens of tensors. Each call queues its work
// on `stream`.
#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "memory.hpp"
#include "nn/backend/kernels.hpp"

namespace roundel::nn::gpu {

/// The two scratches must differ.
void judge_gradients(cudaStream_t stream, const std::vector<UpdateOperands>& tensors,
                     const StepRule& rule, const float* totals, StepState* state,
                     const SumOverRanks* sum_over_ranks, Scratch& squares, Scratch& partial_sums);

void update_weights(cudaStream_t stream, const std::vector<UpdateOperands>& tensors,
                    const UpdateRule& rule, const StepState* state);

}  // namespace roundel::nn::gpu
