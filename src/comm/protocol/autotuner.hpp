// Searches for the quickest bucket size, and then for the quickest algorithm, by timing steps. It
// has no clock: ranks that give it the same times make the same choices.
#pragma once

#include <cstddef>
#include <vector>

#include "roundel/options.hpp"

namespace roundel::protocol {

struct Tuning {
  std::size_t fusion_threshold;
  Algorithm algorithm;

  bool operator==(const Tuning&) const = default;
};

class Autotuner {
 public:
  /// Of each trial. The first steps after a change negotiate new buckets, and are not counted.
  static constexpr std::size_t settling_steps = 3;
  static constexpr std::size_t timed_steps = 7;

  /// `given` is tried first, and then each of the others in its place.
  Autotuner(Tuning given, std::vector<std::size_t> other_thresholds,
            std::vector<Algorithm> other_algorithms);

  /// What the next step should use.
  const Tuning& current() const { return current_; }
  bool finished() const { return finished_; }
  /// Takes the time of a step that used current().
  void note_step(double seconds);

  /// Median step times.
  double given_seconds() const { return given_seconds_; }
  double best_seconds() const { return best_seconds_; }

 private:
  void begin_trial();

  std::vector<std::size_t> thresholds_;  ///< Yet to be tried, like the next.
  std::vector<Algorithm> algorithms_;
  Tuning current_;
  Tuning best_;
  double given_seconds_ = 0;
  double best_seconds_ = 0;
  std::vector<double> times_;
  bool finished_ = false;
};

}  // namespace roundel::protocol
