// Runs a launcher such as mpirun as a child, and turns the signals that stop a job into a request
// to save. mpirun kills its ranks a second after SIGINT, SIGHUP or SIGTERM, so the child gets a
// session of its own, out of the terminal's reach, and is sent SIGUSR1, which it passes on to the
// ranks. Construct it before any thread is started.
#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "roundel/common/output_relay.hpp"

namespace roundel::tool {

class LauncherProcess {
 public:
  /// From here on, the signals that stop a job reach this process only through the methods below.
  LauncherProcess();
  LauncherProcess(const LauncherProcess&) = delete;
  LauncherProcess& operator=(const LauncherProcess&) = delete;
  ~LauncherProcess();

  /// Returns the status as a shell gives it. Throws BadInput if the program cannot be started.
  int run(std::vector<std::string> command);
  /// Waits at least `pause`, and a few seconds more if processes of the last job are still ending.
  /// A stop signal cuts it short.
  void rest(std::chrono::milliseconds pause);
  /// Writes a line to standard error, in order with the child's. It neither blocks nor fails.
  void print_line(const std::string& line);
  /// The last signal that asked for a stop, or 0. SIGPIPE stands for closed standard output.
  int stop_signal() const { return stop_signal_; }

 private:
  using Clock = std::chrono::steady_clock;

  void start(std::vector<std::string>& command);
  /// Handles whatever happens within a tenth of a second.
  void attend();
  void take_signals();
  void request_stop(int signal);
  void quit();
  void suspend() const;
  void relay_output();
  void flush_output();
  void reap();

  sigset_t mask_before_{};
  int signals_ = -1;
  OutputRelay output_{STDOUT_FILENO};
  OutputRelay errors_{STDERR_FILENO};
  std::string recent_errors_;
  pid_t launcher_ = 0;  ///< While it runs.
  int status_ = 0;
  bool has_children_ = false;
  int stop_signal_ = 0;
  Clock::time_point give_up_at_;
  std::optional<Clock::time_point> first_interrupt_;
  bool is_quitting_ = false;
  Clock::time_point ask_again_at_ = Clock::time_point::max();
  std::chrono::seconds time_to_ask_again_{5};
};

}  // namespace roundel::tool
