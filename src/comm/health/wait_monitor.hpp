// A context's wait policy: how long its waits spin, when they warn, and when they give up. It also
// hands calls that may hang to a helper thread. It is for the driving thread, except where noted.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "comm/health/flight_recorder.hpp"
#include "comm/health/liveness_probe.hpp"
#include "comm/health/watchdog.hpp"
#include "comm/settings/settings.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/wait.hpp"
#include "roundel/errors.hpp"

namespace roundel::detail {

/// Thrown when this rank's program calls abort(). Other ranks' failures are thrown as AbortNotice.
struct AbortRequested {
  std::string reason;
};

/// Thrown when a wait has reached its limit. The liveness probe has the replies to report.
struct PeerTimeout : CommunicationError {
  using CommunicationError::CommunicationError;
};

class WaitMonitor final : public WaitPolicy {
 public:
  struct Config {
    const std::vector<std::string>* hosts;
    /// Every rank has a coordinator thread, so one that is merely slow still replies.
    bool heartbeats;
    bool has_own_core;
  };

  WaitMonitor(int rank, const Settings& settings, const Log& log, const FlightRecorder& recorder,
              EngineWatchdog& watchdog)
      : rank_(rank),
        settings_(settings),
        options_(settings.options),
        log_(log),
        recorder_(recorder),
        watchdog_(watchdog) {}

  /// Starts listening for abort notices and pings.
  void attach(const Communicator& global);
  LivenessProbe& liveness_probe() { return *liveness_probe_; }
  /// Until this is called, waits belong to start-up.
  void begin(const Config& config);
  void describe_work_with(std::function<std::vector<std::string>()> describe) {
    describe_work_ = std::move(describe);
  }

  /// Arranges for `poll` to run during every long wait, to find failures that no wait would show.
  void set_failure_poll(std::function<void()> poll) { failure_poll_ = std::move(poll); }

  /// Returns the policy for waits on the GPU. They may be behind any amount of the program's own
  /// work, so they end only at the timeout, and never declare a rank dead.
  WaitPolicy& device_policy() { return device_policy_; }

  /// Set this while the driving thread is a caller, which must return even if MPI or NCCL does not.
  void set_isolating(bool isolating) { isolating_ = isolating; }
  /// Runs `task`, which may hang. While isolating, a helper thread runs it, and this throws if that
  /// gets stuck. The task then lives on, so it must not refer to the caller's stack.
  template <class Task>
  void isolate(Task task) {
    if (!isolating_ || helper_.is_current_thread()) return task();
    run_on_helper(std::move(task));
  }
  Worker& helper() { return helper_; }

  /// Any thread may call these two.
  void set_caller_blocked(bool blocked) { caller_blocked_.store(blocked); }
  /// The driving thread throws the first such `cause` at its next chance.
  void request_failure(std::exception_ptr cause);

  void throw_if_requested();
  /// Replies to pings. Throws for a requested failure, for another rank's abort notice, or for
  /// whatever the failure poll finds.
  void poll_for_failures();
  Duration spin_time() const override;
  void mark_progress() override { watchdog_.mark_progress(); }
  void check(Duration waited, const std::vector<int>& late_ranks) override;
  bool release_tensors() override { return watchdog_.release_tensors(); }
  void hold_tensors() override { watchdog_.hold_tensors(); }

 private:
  class DevicePolicy final : public WaitPolicy {
   public:
    explicit DevicePolicy(WaitMonitor& monitor) : monitor_(monitor) {}
    Duration spin_time() const override { return monitor_.spin_time(); }
    void mark_progress() override { monitor_.mark_progress(); }
    void check(Duration waited, const std::vector<int>&) override;

   private:
    WaitMonitor& monitor_;
    Duration last_waited_{0};
  };

  void run_on_helper(Worker::Task task);
  void check_startup(Duration waited);
  /// With heartbeats, the root coordinator reports late ranks, so a long wait means a dead or
  /// frozen process.
  void check_with_heartbeats(Duration waited, const std::vector<int>& late_ranks);
  void check_without_heartbeats(Duration waited, const std::vector<int>& late_ranks);
  /// Warns once in a wait, and throws at the timeout.
  void apply_limits(Duration waited, Duration& last_waited, Duration warning,
                    const std::string& description) const;
  std::string describe_work() const;
  std::string describe_wait(Duration waited, const std::vector<int>& late_ranks) const;

  const int rank_;
  const Settings& settings_;
  const Options& options_;
  const Log& log_;
  const FlightRecorder& recorder_;
  EngineWatchdog& watchdog_;
  const Communicator* global_ = nullptr;
  std::optional<LivenessProbe> liveness_probe_;
  std::optional<Config> config_;
  DevicePolicy device_policy_{*this};
  std::function<void()> failure_poll_;
  std::function<std::vector<std::string>()> describe_work_;
  ProbeSchedule warning_schedule_;
  ProbeSchedule timeout_schedule_;
  Duration last_waited_{0};
  bool has_warned_ = false;  ///< It is reset for each wait.
  std::atomic<bool> caller_blocked_{false};
  std::mutex request_mutex_;
  std::exception_ptr requested_failure_;
  bool isolating_ = false;
  Worker helper_{"roundel helper"};
};

}  // namespace roundel::detail
