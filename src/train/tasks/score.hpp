// The sums from which every task computes its metrics. Checkpoints store them.
#pragma once

#include <cstdint>

namespace roundel::train {

/// Sums over the samples of all ranks.
struct Score {
  double loss_sum = 0;
  double correct = 0;
  double in_top_five = 0;
  /// How many labels or tokens those three cover. Steps whose loss was not finite are left out.
  double targets = 0;
  std::int64_t samples = 0;
  std::int64_t corrupt = 0;  ///< How many of the samples could not be read.

  double loss() const { return loss_sum / targets; }
  double accuracy() const { return correct / targets; }
  double top_five_accuracy() const { return in_top_five / targets; }
  /// The higher accuracy wins, and the lower loss breaks a tie. Task::is_better() may use this.
  bool is_more_accurate_than(const Score& other) const {
    return accuracy() != other.accuracy() ? accuracy() > other.accuracy() : loss() < other.loss();
  }

  Score since(const Score& earlier) const {
    return {loss_sum - earlier.loss_sum,       correct - earlier.correct,
            in_top_five - earlier.in_top_five, targets - earlier.targets,
            samples - earlier.samples,         corrupt - earlier.corrupt};
  }
};

}  // namespace roundel::train
