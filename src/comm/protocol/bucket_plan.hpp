// Lays declared gradients out in one block of memory, and cuts that block into buckets.
//
// Tensors that are exchanged alike lie in declared order, whatever the threshold. A backward pass
// finishes them last to first, so the bucket at the front is the one that no computation can hide,
// and is kept small. Buckets end between tensors, except that a tensor larger than the threshold is
// spread over several, unless its method needs it whole.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/arithmetic.hpp"
#include "comm/protocol/request.hpp"

namespace roundel::protocol {

struct Bucket {
  Range bytes;
  DataType type;
  std::vector<std::size_t> tensors;  ///< Those that must be ready before it can go.

  bool operator==(const Bucket&) const = default;
};

struct BucketPlan {
  std::size_t bytes = 0;
  std::vector<std::size_t> offsets;  ///< Of each tensor; multiples of `gradient_alignment`.
  std::vector<Bucket> buckets;
};

/// What cuDNN and cuBLAS like best.
constexpr std::size_t gradient_alignment = 256;
constexpr std::size_t front_bucket_bytes = std::size_t{1} << 20;

/// A threshold of 0 gives each tensor a bucket of its own.
BucketPlan plan_buckets(std::span<const Request> tensors, std::size_t threshold);

}  // namespace roundel::protocol
