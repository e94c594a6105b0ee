// How far into a step's computation each bucket of gradients is complete, which decides how much
// of its exchange can hide.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "roundel/gradients.hpp"
#include "train/metrics/reports.hpp"

namespace roundel::train {

class BucketTimes {
 public:
  BucketTimes() = default;
  explicit BucketTimes(const std::vector<BucketInfo>& buckets);

  /// Only the first steps and a few later ones are timed.
  void begin_step();
  /// Calls `completed` for each bucket that the gradient completes in a step that is timed.
  void mark_ready(std::size_t gradient, const std::function<void(std::size_t)>& completed);
  void add(std::size_t bucket, double seconds);

  /// Medians, earliest first.
  std::vector<BucketFigures> figures() const;

 private:
  static constexpr std::size_t most_samples = 32;

  struct Bucket {
    std::size_t bytes = 0;
    std::size_t gradients = 0;
    std::size_t missing = 0;
    std::size_t samples = 0;
    std::array<double, most_samples> latest{};
  };

  std::vector<Bucket> buckets_;
  std::vector<std::vector<std::size_t>> buckets_of_;  ///< By gradient.
  std::int64_t steps_ = 0;
  bool timed_ = false;
};

}  // namespace roundel::train
