#include "comm/protocol/autotuner.hpp"

#include <algorithm>
#include <utility>

namespace roundel::protocol {

Autotuner::Autotuner(Tuning given, std::vector<std::size_t> other_thresholds,
                     std::vector<Algorithm> other_algorithms)
    : thresholds_(std::move(other_thresholds)),
      algorithms_(std::move(other_algorithms)),
      current_(given),
      best_(given),
      finished_(thresholds_.empty() && algorithms_.empty()) {}

void Autotuner::note_step(double seconds) {
  times_.push_back(seconds);
  if (times_.size() < settling_steps + timed_steps) return;
  const auto timed = times_.begin() + settling_steps;
  std::sort(timed, times_.end());
  const double median = timed[timed_steps / 2];
  times_.clear();

  constexpr double clear_gain = 0.98;  // Anything less is noise.
  if (given_seconds_ == 0) {
    given_seconds_ = best_seconds_ = median;
  } else if (median < clear_gain * best_seconds_) {
    best_ = current_;
    best_seconds_ = median;
  }
  begin_trial();
}

void Autotuner::begin_trial() {
  current_ = best_;
  if (!thresholds_.empty()) {
    current_.fusion_threshold = thresholds_.back();
    thresholds_.pop_back();
  } else if (!algorithms_.empty()) {
    current_.algorithm = algorithms_.back();
    algorithms_.pop_back();
  } else {
    finished_ = true;
  }
}

}  // namespace roundel::protocol
