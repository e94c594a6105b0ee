// Supervises a context's waits: how long they spin, when they warn, and when they give up.
// The driving thread calls it, except where noted.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/worker.hpp"
#include "comm/health/activity_record.hpp"
#include "comm/health/engine_watchdog.hpp"
#include "comm/health/roll_call.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/patience.hpp"
#include "roundel/errors.hpp"

namespace roundel::detail {

/// This rank's own call to abort. Another rank's failure is thrown as its Alarm.
struct AbortRequested {
  std::string reason;
};

/// A wait reached its limit, and the roll has been called.
struct RanksAreSilent : CommunicationError {
  RanksAreSilent(const std::string& message, std::uint64_t number)
      : CommunicationError(message), call(number) {}
  std::uint64_t call;
};

class Watch final : public Supervisor {
 public:
  struct Subject {
    const std::vector<std::string>* hosts;
    /// Every rank has a coordinator thread, so a rank that is merely slow still answers.
    bool heartbeats;
    bool has_own_core;
  };

  Watch(int rank, const Settings& settings, const Log& log, const ActivityRecord& activity,
        EngineWatchdog& watchdog)
      : rank_(rank),
        settings_(settings),
        options_(settings.options),
        log_(log),
        activity_(activity),
        watchdog_(watchdog) {}

  void listen_on(const Communicator& job);
  RollCall& roll_call() { return *roll_call_; }
  /// Until this is called, waits belong to start-up.
  void begin(const Subject& subject);
  void describe_work_with(std::function<std::vector<std::string>()> describe) {
    describe_work_ = std::move(describe);
  }

  /// Has `poll` called during every long wait, to look for failures that no wait would show.
  void also_poll(std::function<void()> poll) { poll_ = std::move(poll); }

  /// Supervises waits for the GPU. They may be behind any amount of the program's own work, so they
  /// end at the timeout and say nothing of a rank being dead.
  Supervisor& of_device() { return of_device_; }

  /// Whether the driver is a caller that must be able to return even if MPI or NCCL does not.
  void set_isolating(bool isolating) { isolating_ = isolating; }
  /// Runs `task`, which may hang. While isolating, a helper thread runs it, and this throws if the
  /// engine is lost meanwhile. The task then lives on, so it must not refer to the caller's stack.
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
  /// Answers roll calls. Throws on request, for another rank's alarm, or whatever also_poll()
  /// finds.
  void look_for_failures();
  Duration spin_time() const override;
  void pulse() override { watchdog_.pulse(); }
  void check(Duration waited, const std::vector<int>& late_ranks) override;
  bool release_tensors() override { return watchdog_.release_tensors(); }
  void hold_tensors() override { watchdog_.hold_tensors(); }

 private:
  class OfDevice final : public Supervisor {
   public:
    explicit OfDevice(Watch& watch) : watch_(watch) {}
    Duration spin_time() const override { return watch_.spin_time(); }
    void pulse() override { watch_.pulse(); }
    void check(Duration waited, const std::vector<int>&) override;

   private:
    Watch& watch_;
    Duration last_waited_{0};
  };

  void run_on_helper(Worker::Task task);
  void check_start_up(Duration waited);
  /// Lateness is then the arbiter's business; silence means that a process is dead or frozen.
  void check_with_heartbeats(Duration waited, const std::vector<int>& late_ranks);
  void check_without_heartbeats(Duration waited, const std::vector<int>& late_ranks);
  /// Warns once in a wait, and throws at the timeout.
  void apply_limits(Duration waited, Duration& last_waited, Duration warning,
                    const std::string& description) const;
  std::string describe_work() const;
  std::string describe_wait(Duration waited, const Inquiry& inquiry,
                            const std::vector<int>& late_ranks) const;

  const int rank_;
  const Settings& settings_;
  const Options& options_;
  const Log& log_;
  const ActivityRecord& activity_;
  EngineWatchdog& watchdog_;
  const Communicator* job_ = nullptr;
  std::optional<RollCall> roll_call_;
  std::optional<Subject> subject_;
  OfDevice of_device_{*this};
  std::function<void()> poll_;
  std::function<std::vector<std::string>()> describe_work_;
  Inquiry before_warning_;
  Inquiry before_giving_up_;
  Duration last_waited_{0};
  bool has_warned_ = false;  ///< In this wait.
  std::atomic<bool> caller_blocked_{false};
  std::mutex request_mutex_;
  std::exception_ptr requested_failure_;
  bool isolating_ = false;
  Worker helper_{"roundel helper"};
};

}  // namespace roundel::detail
