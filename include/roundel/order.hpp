// Which samples a step takes, and how they are dealt to the ranks: the arithmetic under Sampler,
// for programs that form their own batches. Plain values, usable from any thread.
#pragma once

#include <cstdint>
#include <vector>

#include "roundel/export.hpp"

namespace roundel {

/// A range of consecutive positions in an epoch's order of samples.
struct ROUNDEL_API SampleRange {
  std::int64_t begin = 0;
  std::int64_t size = 0;

  /// Returns one of `parts` consecutive pieces. The first pieces take what does not divide evenly.
  SampleRange part(std::int64_t index, std::int64_t parts) const;
};

/// Cuts every epoch into global batches, the last of which may be short. Steps count from 0 at the
/// start of training, and run on from one epoch to the next.
struct ROUNDEL_API Batching {
  std::int64_t samples = 0;
  std::int64_t global_batch = 0;

  std::int64_t steps_per_epoch() const;
  std::int64_t epoch_of(std::int64_t step) const;
  SampleRange batch_of(std::int64_t step) const;
};

/// Overwrites `order` with a permutation that depends only on its size, the seed and the epoch.
ROUNDEL_API void shuffle_epoch(std::vector<std::int64_t>& order, std::uint64_t seed,
                               std::int64_t epoch);

}  // namespace roundel
