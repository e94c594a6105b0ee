// The clock for deadlines and timings.
#pragma once

#include <algorithm>
#include <chrono>

namespace roundel {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

/// Counts only the time for which this process was running, so that suspending and resuming a job
/// trips no deadline. A gap between two readings counts as `max_gap` at most, so the one thread
/// that uses the clock must read it more often than that.
class AwakeClock {
 public:
  static constexpr Duration max_gap = std::chrono::milliseconds(1500);

  Duration elapsed() {
    const Clock::time_point now = Clock::now();
    elapsed_ += std::min<Duration>(now - last_, max_gap);
    last_ = now;
    return elapsed_;
  }

 private:
  Clock::time_point last_ = Clock::now();
  Duration elapsed_{0};
};

}  // namespace roundel
