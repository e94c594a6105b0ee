// The AttentionEngine on cuDNN's flash attention.
#pragma once

#include "cudnn/attention_engine.hpp"
#include "nn/backend/cuda_backend.hpp"

namespace roundel::nn::gpu {

struct Gpu;

/// `type` is that of activations, and `cudnn_version` is as cudnnGetVersion() gives it.
bool cudnn_attention_suits(const AttentionShape& shape, Precision type, int generation,
                           std::size_t cudnn_version);
std::unique_ptr<AttentionEngine> make_cudnn_attention(Gpu& gpu);

}  // namespace roundel::nn::gpu
