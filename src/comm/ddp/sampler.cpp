#include "roundel/sampler.hpp"

#include <string>

#include "roundel/errors.hpp"

namespace roundel {

Sampler::Sampler(const Batching& batching, int rank, int ranks, const SamplerOptions& options)
    : batching_(batching), rank_(rank), ranks_(ranks), options_(options) {
  if (batching.steps_per_epoch() == 0) throw UsageError("a Sampler needs at least one sample");
  if (rank < 0 || rank >= ranks) {
    throw UsageError("a Sampler cannot serve rank " + std::to_string(rank) + " of " +
                     std::to_string(ranks));
  }
  if (options.shuffle) order_.resize(batching.samples);
}

Shard Sampler::shard(std::int64_t step) {
  const SampleRange batch = batching_.batch_of(step);
  const SampleRange mine = batch.part(rank_, ranks_);
  Shard result{std::vector<std::int64_t>(mine.size), batching_.epoch_of(step), batch.size};
  if (options_.shuffle && ordered_epoch_ != result.epoch) {
    shuffle_epoch(order_, options_.seed, result.epoch);
    ordered_epoch_ = result.epoch;
  }
  for (std::int64_t at = 0; at < mine.size; ++at) {
    result.indices[at] = options_.shuffle ? order_[mine.begin + at] : mine.begin + at;
  }
  return result;
}

}  // namespace roundel
