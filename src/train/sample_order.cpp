#include "train/sample_order.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace roundel::train {

SampleOrder::SampleOrder(const Settings& settings, std::span<const int> lengths, int rank,
                         int ranks, std::int64_t first_step)
    : settings_(settings),
      lengths_(lengths),
      rank_(rank),
      ranks_(ranks),
      first_step_(first_step),
      order_(settings.batching.samples) {
  std::iota(order_.begin(), order_.end(), 0);
}

void SampleOrder::operator()(std::int64_t number, std::vector<std::int64_t>& indices) {
  const std::int64_t step = first_step_ + number / settings_.passes;
  const std::int64_t epoch = settings_.batching.epoch_of(step);
  if (!settings_.flags.no_shuffle && std::exchange(ordered_epoch_, epoch) != epoch) {
    data::shuffle_epoch(order_, settings_.seed, epoch);
    if (!lengths_.empty()) group_by_length(epoch);
  }
  const data::Range own =
      settings_.micro_batch(step, static_cast<int>(number % settings_.passes), rank_, ranks_);
  indices.assign(order_.begin() + own.begin, order_.begin() + own.begin + own.size);
}

// Sorting a few dozen batches at a time still gives a sample new neighbours in each epoch. The
// batches are then shuffled, or training would sweep from short to long again and again.
void SampleOrder::group_by_length(std::int64_t epoch) {
  constexpr std::int64_t batches_sorted_together = 32;
  const std::int64_t batch = settings_.batching.global_batch;
  std::vector<std::int64_t> full_batches(std::ssize(order_) / batch);
  std::vector<std::int64_t> sorted(order_.begin(),
                                   order_.begin() + std::ssize(full_batches) * batch);
  for (auto begin = sorted.begin(); begin != sorted.end();) {
    const auto end = begin + std::min(batches_sorted_together * batch, sorted.end() - begin);
    std::stable_sort(begin, end,
                     [&](auto left, auto right) { return lengths_[left] < lengths_[right]; });
    begin = end;
  }
  data::shuffle_epoch(full_batches, ~settings_.seed, epoch);
  auto next = order_.begin();
  for (const std::int64_t chosen : full_batches) {
    next = std::copy_n(sorted.begin() + chosen * batch, batch, next);
  }
}

}  // namespace roundel::train
