// Counter-based random numbers (SplitMix64). A resumed run draws its order of samples from them
// again, so none of the constants may change.
#pragma once

#include <cstdint>

#include "base/portable.hpp"

namespace roundel {

ROUNDEL_HOST_DEVICE inline std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

/// Returns element `counter` of the sequence named by `key`. The result can be the key of another.
ROUNDEL_HOST_DEVICE inline std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  return scramble(key + (counter + 1) * 0x9E3779B97F4A7C15ULL);
}

}  // namespace roundel
