// Compares an AttentionEngine with the op's plain operator, on a small seeded batch.
#pragma once

#include <string>

#include "cudnn/attention_engine.hpp"
#include "nn/backend/operator.hpp"

namespace roundel::nn::gpu {

/// Returns why the engine must not be used for the request's shape, or nothing if it may be. If it
/// is to be `deterministic`, a second run must repeat the first. This waits for the GPU.
std::string find_attention_fault(AttentionEngine& engine, const PlanRequest& request,
                                 Precision type, bool deterministic);

}  // namespace roundel::nn::gpu
