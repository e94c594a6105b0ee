// Chooses the samples that a rank trains on. Every rank computes the same order for an epoch from
// the seed, and takes its own part of each global batch, so no rank count changes what is learnt.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "train/config/settings.hpp"

namespace roundel::train {

/// The data loader calls this for each micro-batch, numbered from the first of `first_step`.
class SampleOrder {
 public:
  /// With `lengths`, one for each sample, a global batch holds samples of similar length.
  SampleOrder(const Settings& settings, std::span<const int> lengths, int rank, int ranks,
              std::int64_t first_step);

  void operator()(std::int64_t number, std::vector<std::int64_t>& indices);

 private:
  void group_by_length(std::int64_t epoch);

  const Settings& settings_;
  std::span<const int> lengths_;
  int rank_;
  int ranks_;
  std::int64_t first_step_;
  std::vector<std::int64_t> order_;
  std::int64_t ordered_epoch_ = -1;
};

}  // namespace roundel::train
