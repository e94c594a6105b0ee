// The signals that ask a run to save and stop: SIGUSR1, SIGTERM, SIGINT, SIGHUP, and SIGPIPE from a
// closed standard output or error. The handlers only take note. A repeated signal means no more
// than the first, as launchers send some twice, except that a second Ctrl-C ends the process.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace roundel::train {

/// Call this first in main(): until then SIGUSR1 kills the process.
void install_stop_signals();

/// Until this is called there is no work to lose, and all but SIGUSR1 end the process as usual.
void defer_termination();

/// The first of those signals that has come, or 0. Any thread may call this.
int received_stop_signal();

/// Calls `on_signal` on a thread of its own as soon as one has come, even in a long step. Only one
/// may exist at a time.
class StopSignalWatcher {
 public:
  explicit StopSignalWatcher(std::function<void(int)> on_signal);
  StopSignalWatcher(const StopSignalWatcher&) = delete;
  StopSignalWatcher& operator=(const StopSignalWatcher&) = delete;
  ~StopSignalWatcher();

 private:
  std::atomic<bool> ending_{false};
  std::thread thread_;
};

}  // namespace roundel::train
