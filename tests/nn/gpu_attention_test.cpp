// Attention in 16 bits on the CUDA back end. A real GPU runs cuDNN's fused kernels here, and the
// double, which has none, falls back on the plain operator.
#include <gtest/gtest.h>

#include "nn/attention_model.hpp"
#include "nn/backend/cuda_backend.hpp"

namespace roundel::gpu_double {
/// Its address is null unless the double is linked in.
[[gnu::weak]] std::uint64_t cudnn_searches();
}  // namespace roundel::gpu_double

namespace roundel::testing {
namespace {

void expect_attention_on_cudnn(nn::Precision precision, bool deterministic, bool packed) {
  const bool on_double = &gpu_double::cudnn_searches != nullptr;
  AttentionModel model{.packed = packed};
  if (!on_double) {
    model.length = 384;
    model.attention = {.heads = 4, .key_heads = packed ? 4 : 2, .head_size = 64, .scale = 0.125F};
  }
  std::vector<std::string> warnings;
  Harness harness(
      model.graph(), 3,
      nn::make_cuda_backend({.precision = precision,
                             .deterministic = deterministic,
                             .warn = [&](const std::string& line) { warnings.push_back(line); }}));
  expect_like_plain_attention(harness, model, {model.length, model.length, model.length});
  if (!on_double) {
    expect_like_plain_attention(harness, model, {model.length, 3});
    EXPECT_EQ(warnings, std::vector<std::string>());
    return;
  }
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(warnings[0].ends_with(deterministic ? "cuDNN has no deterministic engine"
                                                  : "cuDNN has no engine"))
      << warnings[0];
}

TEST(GpuAttention, MatchesFp32InEveryTypeAndLayout) {
  if (!tested_back_end_computes_in(nn::Precision::bf16)) GTEST_SKIP() << "it needs Ampere";
  for (const bool packed : {false, true}) {
    for (const bool deterministic : {false, true}) {
      SCOPED_TRACE(::testing::Message()
                   << "packed " << packed << ", fixed order " << deterministic);
      expect_attention_on_cudnn(packed == deterministic ? nn::Precision::bf16 : nn::Precision::fp16,
                                deterministic, packed);
    }
  }
}

}  // namespace
}  // namespace roundel::testing
