// Autotuning: finds the quickest bucket size, and then the quickest algorithm, by timing steps.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/ddp/gradient_buckets.hpp"
#include "comm/engine/engine.hpp"

namespace roundel::detail {

struct Tuning {
  std::size_t fusion_threshold;
  Algorithm algorithm;

  bool operator==(const Tuning&) const = default;
};

/// The search itself has no clock, so ranks that give it the same times make the same choices.
class Autotuner {
 public:
  /// A trial's first steps negotiate new buckets, so only the steps after them are timed.
  static constexpr std::size_t warm_up_steps = 3;
  static constexpr std::size_t timed_steps = 7;

  /// `given` is tried first, and then each of the others in its place.
  Autotuner(Tuning given, std::vector<std::size_t> other_thresholds,
            std::vector<Algorithm> other_algorithms);

  /// What the next step should use.
  const Tuning& current() const { return current_; }
  bool finished() const { return finished_; }
  /// Takes the time of a step that used current().
  void record_step(double seconds);

  /// These are the median step times of two trials.
  double given_seconds() const { return given_seconds_; }
  double best_seconds() const { return best_seconds_; }

 private:
  std::vector<std::size_t> thresholds_;  ///< These two hold the values that are left to try.
  std::vector<Algorithm> algorithms_;
  Tuning current_;
  Tuning best_;
  double given_seconds_ = 0;
  double best_seconds_ = 0;
  std::vector<double> times_;
  bool finished_ = false;
};

/// Times the steps of one Gradients object, averages the times over the ranks, and logs the choice.
class StepTuner {
 public:
  StepTuner(std::shared_ptr<Engine> engine, const GradientBuckets& layout,
            const GradientOptions& options);

  bool finished() const { return search_.finished(); }
  /// Collective. Returns what the next step should use, if that has changed.
  std::optional<Tuning> end_step();

 private:
  std::shared_ptr<Engine> engine_;
  int number_;
  Autotuner search_;
  Clock::time_point step_began_ = Clock::now();
};

}  // namespace roundel::detail
