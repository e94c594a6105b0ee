// The interface between the fused attention operator and the library that has the kernels.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace roundel::nn::gpu {

/// Attention over samples of one length. Each token has a row, with its heads end to end.
struct AttentionShape {
  int length;
  int heads;
  int key_heads;
  int head_size;
  float scale;
  bool packed;  ///< One row holds a token's queries, keys and values, and so does its gradient's.
  bool causal = true;

  std::int64_t query_width() const { return std::int64_t{heads} * head_size; }
  std::int64_t key_width() const { return std::int64_t{key_heads} * head_size; }
  std::int64_t query_stride() const { return query_width() + (packed ? 2 * key_width() : 0); }
  std::int64_t key_stride() const { return packed ? query_stride() : key_width(); }
  std::size_t statistics_bytes(int samples) const {
    return sizeof(float) * samples * heads * length;
  }

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the implicit 0 for a pointer.
  auto operator<=>(const AttentionShape&) const = default;
};

/// Addresses on the GPU, each a multiple of 16. The forward pass is given no gradients.
struct AttentionTensors {
  struct Heads {
    std::byte* queries;
    std::byte* keys;
    std::byte* values;
  };

  Heads inputs;
  std::byte* output;
  /// The log-sum-exp of each query's scores, as floats in sample, head, token order.
  std::byte* statistics;
  std::byte* output_gradient = nullptr;
  Heads input_gradients = {};
};

/// The forward or the backward pass, for one shape and batch size.
class AttentionPass {
 public:
  virtual ~AttentionPass() = default;
  virtual std::size_t workspace_bytes() const = 0;
  /// Queues the pass on the back end's stream. The workspace may hold anything.
  virtual void run(const AttentionTensors& tensors, std::byte* workspace) = 0;
};

class AttentionEngine {
 public:
  virtual ~AttentionEngine() = default;
  /// Whether the library is meant to handle that shape, in the back end's type and on its GPU.
  virtual bool suits(const AttentionShape& shape) const = 0;
  /// Throws a std::runtime_error that gives the reason if the library has no kernel after all.
  virtual std::unique_ptr<AttentionPass> plan(const AttentionShape& shape, int samples,
                                              bool backward) = 0;
};

}  // namespace roundel::nn::gpu
