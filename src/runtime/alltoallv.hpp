// The arguments of an alltoallv, in which each rank sends a block of bytes to every rank.
#pragma once

#include <cstddef>
#include <vector>

#include "base/arithmetic.hpp"

namespace roundel {

/// The source and target do not overlap, except that a rank's block for itself may be in place.
struct AlltoallvArgs {
  const std::byte* source;
  std::vector<Range> outgoing;  ///< The bytes of `source` that go to each rank.
  std::byte* target;
  std::vector<Range> incoming;  ///< The bytes of `target` from each rank, ascending without gaps.
  std::size_t longest;          ///< Bounds the block between any two ranks. Equal on all ranks.
  bool same_to_all = false;     ///< Whether this is an allgather. Equal on all ranks.
};

}  // namespace roundel
