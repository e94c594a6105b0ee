// Fuses declared gradients into buckets: lays them out in one block of memory, and cuts that up.
//
// Tensors that are reduced alike lie in declared order, whatever the threshold. A backward pass
// finishes them last to first, so no computation can hide the front bucket, which is kept small.
// Buckets end between tensors, but a tensor above the threshold is split if its reduction allows.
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
  std::vector<std::size_t> tensors;  ///< All of these must be ready before the bucket is reduced.

  bool operator==(const Bucket&) const = default;
};

struct BucketPlan {
  std::size_t bytes = 0;
  std::vector<std::size_t> offsets;  ///< Where each tensor starts, in bytes.
  std::vector<Bucket> buckets;
};

/// Every gradient starts at a multiple of this, which suits cuDNN and cuBLAS best.
constexpr std::size_t gradient_alignment = 256;
constexpr std::size_t front_bucket_bytes = std::size_t{1} << 20;

/// A threshold of 0 gives each tensor a bucket of its own.
BucketPlan plan_buckets(std::span<const Request> tensors, std::size_t threshold);

}  // namespace roundel::protocol
