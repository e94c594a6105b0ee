// The arguments of an alltoallv, in which each rank sends a block of bytes to every rank.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "base/arithmetic.hpp"

namespace roundel {

/// Describes an alltoallv in which only the root receives, or only the root sends.
struct RootedBlocks {
  int root;
  bool is_gather;
  std::vector<Range> blocks;  ///< Where each rank's block lies in the root's buffer.
};

/// The source and target do not overlap, except that a rank's block for itself may be in place.
struct AlltoallvArgs {
  const std::byte* source;
  std::vector<Range> outgoing;  ///< The bytes of `source` that go to each rank.
  std::byte* target;
  std::vector<Range> incoming;  ///< The bytes of `target` from each rank, ascending without gaps.
  std::size_t longest;          ///< Bounds the block between any two ranks. Equal on all ranks.
  bool same_to_all = false;     ///< Whether this is an allgather. Equal on all ranks.

  // These two are equal on all ranks as well. They let an algorithm do better than a full mesh.
  std::optional<RootedBlocks> rooted{};
  bool pairwise = false;  ///< Whether each rank sends to and receives from one other at most.
};

}  // namespace roundel
