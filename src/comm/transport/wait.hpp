// How the library waits for other ranks: it spins briefly and then sleeps, and between sleeps a
// WaitPolicy may warn or give up. Every wait goes through here, so none is silent or endless.
#pragma once

#include <algorithm>
#include <functional>
#include <thread>
#include <vector>

#include "base/clock.hpp"

namespace roundel {

class WaitPolicy {
 public:
  virtual ~WaitPolicy() = default;
  /// Returns how long to poll before the first sleep. The answer may change during a wait.
  virtual Duration spin_time() const = 0;
  /// Tells the watchdog that this thread is not stuck. It is called at every wait and sleep.
  virtual void mark_progress() {}
  /// Throws to end a long wait, during which it is called periodically. `late_ranks` are those
  /// known to be late, and may be empty.
  virtual void check(Duration waited, const std::vector<int>& late_ranks) = 0;

  /// These two serve may_hang(). The first returns whether the thread was using callers' tensors.
  virtual bool release_tensors() { return false; }
  virtual void hold_tensors() {}
};

/// Makes a call into MPI, NCCL or CUDA that touches no caller's host memory. If the call hangs, the
/// callers may be given an error and free that memory. If it returns after that, this function
/// throws, so that the transfer goes no further.
template <class Call>
void may_hang(WaitPolicy& wait_policy, Call call) {
  const bool was_holding = wait_policy.release_tensors();
  call();
  if (was_holding) wait_policy.hold_tensors();
}

constexpr Duration wait_check_period = std::chrono::milliseconds(50);

inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

/// Returns once `done()` is true. `sleep(waited)` must return within `wait_check_period`.
template <class Done, class Sleep, class LateRanks>
void wait_until(WaitPolicy& wait_policy, const Done& done, Sleep sleep, LateRanks late_ranks) {
  wait_policy.mark_progress();
  if (done()) return;
  AwakeClock clock;
  while (clock.elapsed() < wait_policy.spin_time()) {
    cpu_relax();
    if (done()) return;
  }
  for (Duration next_check = wait_check_period;;) {
    sleep(clock.elapsed());
    wait_policy.mark_progress();
    if (done()) return;
    if (const Duration waited = clock.elapsed(); waited >= next_check) {
      wait_policy.check(waited, late_ranks());
      next_check = waited + wait_check_period / 2;
    }
  }
}

/// Sleeping for a fraction of the wait so far bounds both the delay added and the processor used.
inline Duration backoff_after(Duration waited) {
  return std::clamp<Duration>(waited / 16, std::chrono::microseconds(1),
                              std::chrono::milliseconds(2));
}

/// Waits for something that makes progress, or becomes visible, only when `done` is called.
inline void poll_until(WaitPolicy& wait_policy, const std::function<bool()>& done,
                       const std::function<std::vector<int>()>& late_ranks = {}) {
  const auto sleep = [](Duration waited) { std::this_thread::sleep_for(backoff_after(waited)); };
  wait_until(wait_policy, done, sleep,
             [&] { return late_ranks ? late_ranks() : std::vector<int>{}; });
}

/// Polls like poll_until(), but returns false before the policy would first check the wait.
inline bool poll_briefly(WaitPolicy& wait_policy, const std::function<bool()>& done) {
  const Clock::time_point limit = Clock::now() + wait_check_period / 2;
  bool finished = false;
  poll_until(wait_policy, [&] { return (finished = done()) || Clock::now() >= limit; });
  return finished;
}

/// Polls without a policy, for a context that has failed already.
inline void poll_for_at_most(Duration limit, const std::function<bool()>& done) {
  for (AwakeClock clock; !done() && clock.elapsed() < limit;) {
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace roundel
