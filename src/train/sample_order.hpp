// Which samples a rank trains on in each pass.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "train/config/settings.hpp"

namespace roundel::train {

/// A Chooser for the Prefetcher, whose batches are the passes from `first_step` on.
class SampleOrder {
 public:
  /// With `lengths`, one for each sample, a global batch holds samples of similar length.
  SampleOrder(const Settings& settings, std::span<const int> lengths, int rank, int ranks,
              std::int64_t first_step);

  void operator()(std::int64_t pass, std::vector<std::int64_t>& indices);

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
