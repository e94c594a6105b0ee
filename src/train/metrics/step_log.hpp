// Median step times, in bounded memory: a long run keeps an evenly spaced sample of its steps.
#pragma once

#include <cstdint>
#include <vector>

#include "train/metrics/reports.hpp"

namespace roundel::train {

class StepLog {
 public:
  StepLog() { entries_.reserve(most_entries); }

  void add(const PhaseTimes& times, std::int64_t samples);
  /// Each phase's own median. These are 0 before any step.
  PhaseTimes median_times() const;
  double median_samples_per_second() const;
  /// Of every step.
  double total_seconds() const { return total_seconds_; }

 private:
  static constexpr std::size_t most_entries = 8192;

  struct Entry {
    PhaseTimes times;
    std::int64_t samples;
  };

  std::vector<Entry> entries_;
  std::int64_t steps_ = 0;
  std::int64_t spacing_ = 1;
  double total_seconds_ = 0;
};

}  // namespace roundel::train
