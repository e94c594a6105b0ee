// Runs a launcher such as mpirun as a child, and turns the signals that stop a job into a request
// to save. mpirun kills its ranks a second after SIGINT, SIGHUP or SIGTERM, so the child gets a
// session of its own, out of the terminal's reach, and is sent SIGUSR1, which it passes on to the
// ranks. Construct it before any thread is started.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/formats/files.hpp"

namespace roundel::tool {

/// Both ends close on exec. Throws std::system_error.
struct Pipe {
  Pipe();

  data::Descriptor read_end;
  data::Descriptor write_end;
};

/// Copies a child's output from a pipe to one of this process's own streams, without ever blocking.
/// The child's pipe stays open when the stream's reader has gone, which mpirun would not survive.
class OutputRelay {
 public:
  explicit OutputRelay(int target) : target_(target) {}

  /// Takes the read end of a pipe, in place of the last one.
  void read_from(data::Descriptor source) {
    source_ = std::move(source);
    if (source_.number() >= 0) ::fcntl(source_.number(), F_SETFL, O_NONBLOCK);
  }
  /// Queues text of this process's own.
  void append(std::string_view text) { backlog_ += text; }

  /// Returns what has arrived from the child, after passing on as much as the target takes.
  std::string transfer() {
    std::string arrived;
    if (source_.number() >= 0 && backlog_.size() < max_backlog) {
      // One read of this size empties a pipe, so a flood of output cannot keep signals waiting.
      std::array<char, 1 << 16> block;
      const ssize_t size = ::read(source_.number(), block.data(), block.size());
      if (size == 0) source_.close();
      if (size > 0) arrived.assign(block.data(), size);
    }
    backlog_ += arrived;
    std::size_t sent = 0;
    for (pollfd room{target_, POLLOUT, 0}; sent < backlog_.size() && ::poll(&room, 1, 0) > 0;) {
      // A pipe that has room takes this much without blocking.
      const ssize_t size = ::write(target_, backlog_.data() + sent,
                                   std::min<std::size_t>(backlog_.size() - sent, PIPE_BUF));
      if (size < 0 && errno == EAGAIN) break;
      if (size < 0 && errno == EPIPE) reader_has_gone_ = true;
      sent = size < 0 ? backlog_.size() : sent + size;
    }
    backlog_.erase(0, sent);
    return arrived;
  }

  /// These return the poll events after which transfer() has something to do.
  pollfd input() const {
    return {backlog_.size() < max_backlog ? source_.number() : -1, POLLIN, 0};
  }
  pollfd output() const { return {has_backlog() ? target_ : -1, POLLOUT, 0}; }
  bool has_backlog() const { return !backlog_.empty(); }
  bool reader_has_gone() const { return reader_has_gone_; }

 private:
  /// Beyond this the child waits for a slow reader, as it would without a relay.
  static constexpr std::size_t max_backlog = 1 << 20;

  data::Descriptor source_;
  int target_;
  std::string backlog_;
  bool reader_has_gone_ = false;
};

/// `train` prints this, and the names, when hosts are lost. mpirun then waits for its daemons there
/// until TCP gives up, which takes many minutes, so it has to be killed after `abort_grace`.
inline constexpr std::string_view lost_host_message = "error: ending the job without ";
inline constexpr std::chrono::milliseconds abort_grace{2500};

/// Returns the last value that a command line gives `flag`, which is the one that train takes.
std::optional<std::string> flag_value(std::span<const std::string> flags, const std::string& flag);

class LauncherProcess {
 public:
  /// From here on, the signals that stop a job reach this process only through the methods below.
  LauncherProcess();
  ~LauncherProcess() { flush_output(); }

  /// Is called at least ten times a second, with what the job has written to standard error since.
  using Observer = std::function<void(std::string_view errors)>;

  /// Returns the status as a shell gives it. Throws UsageError if the program cannot be started.
  int run(std::vector<std::string> command, const Observer& observer = {});
  /// Ends what is left in the session of the last launcher, such as an ssh to a lost host, and
  /// waits for that. run() does so itself after a launcher that it killed, or an mpirun that
  /// failed.
  void end_leftovers();
  /// An observer may call these. The first asks the job to save and stop, but sets no
  /// stop_signal().
  void request_save() { resend_at_ = Clock::now(); }
  void kill_after(std::chrono::milliseconds grace) {
    kill_at_ = std::min(kill_at_, Clock::now() + grace);
  }
  /// Waits up to a tenth of a second, and handles output, signals and children that have ended.
  void poll_once();

  /// Starts a child beside the job, in a session of its own and with no input. Throws UsageError.
  pid_t start_beside(std::vector<std::string> command, int output, int errors);
  /// Returns nothing while that child runs.
  std::optional<int> status_of(pid_t child) const { return side_statuses_.at(child); }
  /// Kills whatever is left of that child's session, and forgets it.
  void end_beside(pid_t child);

  /// Waits at least `pause`, and a few seconds more if processes of the last job are still ending.
  /// A stop signal cuts it short.
  void pause_for(std::chrono::milliseconds pause);
  /// Writes a line to standard error, in order with the child's. It neither blocks nor fails.
  void print_line(const std::string& line);
  /// Returns the last signal that asked for a stop, or 0. SIGPIPE means that stdout was closed.
  int stop_signal() const { return stop_signal_; }

 private:
  using Clock = std::chrono::steady_clock;

  /// The child keeps this process's own stream where `streams` has -1.
  pid_t spawn(std::vector<std::string>& command, std::array<int, 3> streams) const;
  void start(std::vector<std::string>& command);
  void take_signals();
  void request_stop(int signal);
  void quit();
  void suspend() const;
  void relay_output();
  void flush_output();
  void reap();

  sigset_t mask_before_{};
  data::Descriptor signals_;
  OutputRelay output_{STDOUT_FILENO};
  OutputRelay errors_{STDERR_FILENO};
  std::string recent_errors_;
  std::string unobserved_errors_;
  std::map<pid_t, std::optional<int>> side_statuses_;
  pid_t launcher_ = 0;  ///< It is 0 unless the launcher is running.
  pid_t session_ = 0;   ///< This is the launcher's session, which may outlast it.
  int status_ = 0;
  bool has_children_ = false;
  int stop_signal_ = 0;
  Clock::time_point kill_at_;
  std::optional<Clock::time_point> first_interrupt_;
  bool is_quitting_ = false;
  Clock::time_point resend_at_ = Clock::time_point::max();
  std::chrono::seconds resend_interval_{};
};

}  // namespace roundel::tool
