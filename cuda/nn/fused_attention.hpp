// Causal attention on an AttentionEngine, with the op's plain operator to fall back on.
#pragma once

#include "cudnn/attention_engine.hpp"
#include "memory.hpp"
#include "nn/backend/cuda_backend.hpp"

namespace roundel::nn::gpu {

/// Returns the tuned kernel of "causal_attention". It must outlive the operators that it plans, and
/// the settings and the workspace must outlive it.
TunedKernel make_fused_attention(std::unique_ptr<AttentionEngine> engine,
                                 const CudaSettings& settings, Scratch& workspace);

}  // namespace roundel::nn::gpu
