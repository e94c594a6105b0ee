// The watchdog notices a thread that is stuck inside a call, where it can check no deadline of its
// own. It calls neither MPI nor CUDA and shares no lock with the thread that it watches, so it
// works wherever that one is stuck.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "base/clock.hpp"
#include "base/log.hpp"
#include "comm/health/flight_recorder.hpp"
#include "roundel/errors.hpp"
#include "roundel/options.hpp"

namespace roundel {

class WatchdogTimer {
 public:
  /// The time without progress, one tick ago and now. It is counted in ticks, so none passes while
  /// the process is suspended.
  struct Stall {
    Duration before;
    Duration now;
    bool has_just_reached(Duration limit) const { return before < limit && limit <= now; }
  };

  /// Calls `on_stall`, on its own thread, after each tick without progress. The ticks are short
  /// enough for the options' limits.
  WatchdogTimer(const Options& options, std::function<void(Stall)> on_stall);
  WatchdogTimer(const WatchdogTimer&) = delete;
  WatchdogTimer& operator=(const WatchdogTimer&) = delete;
  ~WatchdogTimer() { stop(); }

  Duration tick() const { return tick_; }
  /// Any thread may call this, and it costs one store.
  void mark_progress() { made_progress_.store(true, std::memory_order_relaxed); }
  /// Returns once `on_stall` has run for the last time.
  void stop() noexcept;

 private:
  void run();

  const Duration tick_;
  const std::function<void(Stall)> on_stall_;
  std::atomic<bool> made_progress_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

/// Watches a context's start-up and then its engine. A stuck call cannot be interrupted, so this
/// tells the log and the program, which may end the process. It then tells the callers that wait
/// for the engine when it is safe to abandon it. Any thread may call any method.
class EngineWatchdog {
 public:
  struct Config {
    std::string rank;  ///< This rank, as messages name it.
    /// With heartbeats the engine runs a round now and then, even if it has nothing to do.
    bool heartbeats = false;
    bool has_peers = false;
    bool has_gpu = false;
  };

  EngineWatchdog(int rank, const Options& options, const Log& log, const FlightRecorder& recorder);

  /// `phase` ends the sentence "waited 60 s at start-up", and must outlive the watchdog.
  void enter_phase(const char* phase, bool connects_hosts = false);
  std::string describe_startup(Duration waited, const char* detail = "") const;
  Duration phase_warning_time() const;
  /// Ends start-up. Call it once.
  void begin(Config config);

  void mark_progress() { timer_.mark_progress(); }
  void set_driving(bool driving) {
    driving_.store(driving, std::memory_order_relaxed);
    mark_progress();
  }
  /// Once the engine has been reported as stuck, the context has failed even if the call returns.
  void throw_if_stuck() const {
    if (stuck_) throw CommunicationError(cause_);
  }

  /// The driving thread holds the operations and their host tensors whenever it may touch them.
  /// Holding throws once the engine is reported stuck. Releasing returns whether they were held.
  void hold_tensors() {
    // These atomics are sequentially consistent, so either this sees `stuck_` or
    // can_abandon_engine() sees the hold.
    holding_ = true;
    if (!stuck_) return;
    holding_ = false;
    throw CommunicationError(cause_);
  }
  bool release_tensors() {
    const bool was_holding = holding_.load(std::memory_order_relaxed);
    holding_.store(false, std::memory_order_release);
    return was_holding;
  }
  /// Returns whether the engine is stuck, the program has been told, and no operation will be
  /// touched again.
  bool can_abandon_engine() const { return reported_stuck_ && !holding_; }
  /// Call this only after the engine has been reported as stuck.
  const std::string& cause() const { return cause_; }

  /// Calls Options::on_failure, unless that has been done or the watchdog is disarmed.
  void report(const Failure& failure);
  void disarm() { disarmed_ = true; }
  void stop() noexcept { timer_.stop(); }

 private:
  void check_startup(WatchdogTimer::Stall stall);
  void check_engine(WatchdogTimer::Stall stall);

  const int rank_;
  const Options& options_;
  const Log& log_;
  const FlightRecorder& recorder_;
  Config config_;  ///< It is set before `phase_` becomes null.
  std::atomic<const char*> phase_{"for every rank to construct its Context"};
  std::atomic<bool> connects_hosts_{true};
  std::string cause_;  ///< It is set before `stuck_`.
  std::atomic<bool> stuck_{false};
  std::atomic<bool> reported_stuck_{false};
  std::atomic<bool> holding_{false};
  std::atomic<bool> driving_{false};
  std::atomic<bool> disarmed_{false};
  WatchdogTimer timer_;  ///< It comes last, as its thread uses the other members.
};

}  // namespace roundel
