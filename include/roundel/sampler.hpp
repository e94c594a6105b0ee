// A distributed sampler: deals a data set to the ranks so that any number of them trains on the
// same global batches. It does not communicate. One thread at a time may use a Sampler.
#pragma once

#include <cstdint>
#include <vector>

#include "roundel/export.hpp"
#include "roundel/order.hpp"

namespace roundel {

struct SamplerOptions {
  std::uint64_t seed = 0;
  /// False takes the samples in their own order.
  bool shuffle = true;
};

/// One rank's part of a step's global batch.
struct Shard {
  /// Empty if the batch has fewer samples than there are ranks. The rank still takes the step.
  std::vector<std::int64_t> indices;
  std::int64_t epoch = 0;
  /// The number of samples that all ranks together have in this step.
  std::int64_t global_size = 0;
};

/// Each epoch holds every sample once, in an order that depends only on the seed and the epoch.
class ROUNDEL_API Sampler {
 public:
  Sampler(const Batching& batching, int rank, int ranks, const SamplerOptions& options = {});

  std::int64_t steps_per_epoch() const { return batching_.steps_per_epoch(); }
  /// Steps may be asked for in any order, so a run can resume from its step number alone.
  Shard shard(std::int64_t step);

 private:
  Batching batching_;
  int rank_;
  int ranks_;
  SamplerOptions options_;
  std::int64_t ordered_epoch_ = -1;
  std::vector<std::int64_t> order_;
};

}  // namespace roundel
