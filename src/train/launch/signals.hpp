// The trainer's signal handlers, and the thread that they run on.
//
// SIGUSR1, SIGTERM, SIGINT, SIGHUP, and SIGPIPE from a closed standard output or error, ask a run
// to save and stop. The handlers only record the signal. Launchers send some signals twice, so a
// repeat is ignored, except that a second Ctrl-C ends the process.
#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <future>
#include <thread>

namespace roundel::train {

/// Call this first in main(): until then SIGUSR1 kills the process.
void install_stop_signals();

/// Catches the other stop signals. Until there is work to lose, they end the process as usual.
void defer_termination();

/// The first stop signal that has arrived, or 0. Any thread may call this.
int received_stop_signal();

/// Calls `on_signal` on a thread of its own as soon as a stop signal arrives, even during a long
/// step. Only one watcher may exist at a time.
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

/// While this exists, an idle thread takes the signals that are sent to the process. The thread
/// that constructs it blocks them, and so do all threads that it starts.
///
/// oneDNN's GEMM kernels point the stack register at the start of a heap block. A signal handler
/// that ran on such a thread would write its frame below that block, and corrupt the heap.
class SignalThread {
 public:
  SignalThread();
  SignalThread(const SignalThread&) = delete;
  SignalThread& operator=(const SignalThread&) = delete;
  ~SignalThread();

 private:
  std::promise<void> end_;
  std::thread thread_;
  sigset_t previous_mask_{};
};

}  // namespace roundel::train
