// Which samples each step takes, and how they are dealt to the ranks.
#include "roundel/sampler.hpp"

#include <algorithm>
#include <numeric>
#include <string>

#include "base/random.hpp"
#include "roundel/errors.hpp"

namespace roundel {

SampleRange SampleRange::part(std::int64_t index, std::int64_t parts) const {
  if (index < 0 || index >= parts) {
    throw UsageError("there is no part " + std::to_string(index) + " of " + std::to_string(parts));
  }
  const std::int64_t each = size / parts;
  const std::int64_t extra = size % parts;
  return {begin + index * each + std::min(index, extra), each + (index < extra ? 1 : 0)};
}

std::int64_t Batching::steps_per_epoch() const {
  if (samples < 0 || global_batch < 1) {
    throw UsageError("cannot cut " + std::to_string(samples) + " samples into global batches of " +
                     std::to_string(global_batch));
  }
  return samples / global_batch + (samples % global_batch != 0 ? 1 : 0);
}

std::int64_t Batching::epoch_of(std::int64_t step) const {
  if (step < 0) throw UsageError("there is no step " + std::to_string(step));
  if (samples == 0) throw UsageError("there are no steps, because there are no samples");
  return step / steps_per_epoch();
}

SampleRange Batching::batch_of(std::int64_t step) const {
  const std::int64_t begin = (step - epoch_of(step) * steps_per_epoch()) * global_batch;
  return {begin, std::min(global_batch, samples - begin)};
}

// The shuffle is written out because std::shuffle differs between standard libraries.
void shuffle_epoch(std::vector<std::int64_t>& order, std::uint64_t seed, std::int64_t epoch) {
  // This key keeps the order independent of the trainer's other uses of the seed.
  constexpr std::uint64_t use = 1;
  const std::uint64_t key = random_bits(random_bits(scramble(seed), use), epoch);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t left = order.size(); left > 1; --left) {
    std::swap(order[left - 1], order[random_bits(key, left) % left]);
  }
}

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
