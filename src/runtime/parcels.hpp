// An exchange in which each rank sends a run of bytes to each rank, itself included.
#pragma once

#include <cstddef>
#include <vector>

#include "base/arithmetic.hpp"

namespace roundel {

/// The source and target do not overlap, except that a rank's parcel to itself may be in place.
struct Parcels {
  const std::byte* source;
  std::vector<Range> outgoing;  ///< Of `source`, by rank.
  std::byte* target;
  std::vector<Range> incoming;  ///< Of `target`, by rank, ascending and without gaps.
  std::size_t longest;          ///< At least the longest parcel between any two ranks; agreed.
  bool same_to_all = false;     ///< An allgather; agreed.
};

}  // namespace roundel
