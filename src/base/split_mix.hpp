// SplitMix64, as a function of a key and a counter. Saved runs resume in an order that it draws, so
// none of its constants may change.
#pragma once

#include <cstdint>

#include "base/portable.hpp"

namespace roundel {

ROUNDEL_HOST_DEVICE inline std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

/// Number `counter` of the sequence `key`. The result can key a sequence of its own.
ROUNDEL_HOST_DEVICE inline std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  return scramble(key + (counter + 1) * 0x9E3779B97F4A7C15ULL);
}

}  // namespace roundel
