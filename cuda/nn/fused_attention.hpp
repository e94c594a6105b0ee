// Attention on an AttentionEngine, with the op's plain operator to fall back on.
#pragma once

#include "cudnn/attention_engine.hpp"
#include "memory.hpp"
#include "nn/backend/cuda_backend.hpp"

namespace roundel::nn::gpu {

/// Returns the tuned kernels of "attention" and "causal_attention". They must outlive the operators
/// that they plan, and the settings and the workspace must outlive them.
std::vector<TunedKernel> make_fused_attention(std::unique_ptr<AttentionEngine> engine,
                                              const CudaSettings& settings, Scratch& workspace);

}  // namespace roundel::nn::gpu
