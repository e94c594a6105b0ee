// Time as the library measures it.
#pragma once

#include <algorithm>
#include <chrono>

namespace roundel {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

/// Counts the time that this process was running, so that suspending and continuing a whole job
/// trips no deadline. Its one thread must read it more often than every `longest_gap`.
class AwakeClock {
 public:
  static constexpr Duration longest_gap = std::chrono::milliseconds(1500);

  Duration elapsed() {
    const Clock::time_point now = Clock::now();
    elapsed_ += std::min<Duration>(now - last_, longest_gap);
    last_ = now;
    return elapsed_;
  }

 private:
  Clock::time_point last_ = Clock::now();
  Duration elapsed_{0};
};

}  // namespace roundel
