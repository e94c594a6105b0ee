// Random numbers that are a pure function of a key and a counter, so that they do not depend on
// which rank, thread or device draws them, or on what was drawn before.
#pragma once

#include <cstdint>

namespace roundel::nn {

/// Number `counter` of the SplitMix64 sequence `key`, uniform in [0, 1). Saved runs resume with
/// these numbers, so none of the constants may change.
#ifdef __CUDACC__
__host__ __device__
#endif
    inline float
    random_uniform(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  // SplitMix64's last shift does not reach the top 24 bits, which are all that a float holds.
  return static_cast<float>(static_cast<std::int32_t>(bits >> 40)) * 0x1p-24F;
}

}  // namespace roundel::nn
