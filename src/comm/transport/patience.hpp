// How the library waits for other ranks: a brief spin, then sleeps, between which a supervisor
// may warn or give up. Every wait goes through here, so none is silent or endless.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "base/clock.hpp"

namespace roundel {

class Supervisor {
 public:
  virtual ~Supervisor() = default;
  /// How long to poll before the first sleep. Asked repeatedly, as the answer may change.
  virtual Duration spin_time() const = 0;
  /// Called at every wait and after every sleep, to show that the thread is not stuck.
  virtual void pulse() {}
  /// Called now and then during a long wait, with the ranks known to be late, which may be none.
  /// Throws to end the wait.
  virtual void check(Duration waited, const std::vector<int>& late_ranks) = 0;

  /// For may_hang(). The first returns whether the thread was holding the callers' memory.
  virtual bool release_tensors() { return false; }
  virtual void hold_tensors() {}
};

/// Makes a call into MPI, NCCL or CUDA that touches no host memory of a caller. If the call hangs,
/// callers may be sent away with an error and free that memory. Should it return after that, this
/// throws, so that the transfer goes no further.
template <class Call>
void may_hang(Supervisor& supervisor, Call call) {
  const bool was_holding = supervisor.release_tensors();
  call();
  if (was_holding) supervisor.hold_tensors();
}

constexpr Duration supervision_period = std::chrono::milliseconds(50);

inline void relax_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

/// Returns once `done()`. `sleep(waited)` must return within the supervision period.
template <class Done, class Sleep, class LateRanks>
void wait_until(Supervisor& supervisor, Done done, Sleep sleep, LateRanks late_ranks) {
  supervisor.pulse();
  if (done()) return;
  AwakeClock clock;
  while (clock.elapsed() < supervisor.spin_time()) {
    relax_processor();
    if (done()) return;
  }
  for (Duration next_check = supervision_period;;) {
    sleep(clock.elapsed());
    supervisor.pulse();
    if (done()) return;
    if (const Duration waited = clock.elapsed(); waited >= next_check) {
      supervisor.check(waited, late_ranks());
      next_check = waited + supervision_period / 2;
    }
  }
}

/// Sleeping for a fraction of the wait so far bounds both the delay added and the processor used.
inline Duration pause_after(Duration waited) {
  return std::clamp<Duration>(waited / 16, std::chrono::microseconds(1),
                              std::chrono::milliseconds(2));
}

/// Waits for something that only advances, or only shows, when `done` is called.
void poll_until(Supervisor& supervisor, const std::function<bool()>& done,
                const std::function<std::vector<int>()>& late_ranks = {});
/// Like poll_until, but returns false before the supervisor would first be asked.
bool poll_briefly(Supervisor& supervisor, const std::function<bool()>& done);
/// Without a supervisor, for a context that has failed already.
void poll_for_at_most(Duration limit, const std::function<bool()>& done);

}  // namespace roundel
