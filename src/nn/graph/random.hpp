// Counter-based random numbers: each is a pure function of a key and a counter, so it does not
// depend on which rank, thread or device draws it, or on what was drawn before.
#pragma once

#include <cstdint>

#include "base/random.hpp"
#include "roundel/train/random.hpp"

namespace roundel::nn {

/// Keeps the uses of one seed independent of each other.
enum class RandomUse : std::uint8_t {
  weights,
  order,
  dropout,
  synthetic_data,
  augmentation,
  held_out
};

ROUNDEL_HOST_DEVICE inline std::uint64_t random_key(std::uint64_t seed, RandomUse use) {
  return random_bits(scramble(seed), static_cast<std::uint64_t>(use));
}

}  // namespace roundel::nn
