// Reports an engine that is stuck inside a call, where it can check no deadline of its own. Such a
// call cannot be interrupted, so this tells the log and the program, which may end the process,
// and then tells the callers that wait for the engine when it is safe to leave it behind.
// Any thread may call any method.
#pragma once

#include <atomic>
#include <string>

#include "base/log.hpp"
#include "comm/health/activity_record.hpp"
#include "comm/health/watchdog.hpp"
#include "roundel/options.hpp"

namespace roundel {

class EngineWatchdog {
 public:
  struct Duty {
    std::string rank;  ///< As messages name it.
    /// The engine then runs a round now and then, even if it has nothing to do.
    bool heartbeats = false;
    bool has_peers = false;
    bool has_gpu = false;
  };

  EngineWatchdog(int rank, const Options& options, const Log& log, const ActivityRecord& activity);

  /// `phase` ends the sentence "waited 60 s at start-up", and must outlive the watchdog.
  void enter_phase(const char* phase, bool connects_hosts = false);
  std::string describe_start_up(Duration waited, const char* detail = "") const;
  Duration phase_warning() const;
  /// Ends start-up. Call it once.
  void begin(Duty duty);

  void pulse() { watchdog_.pulse(); }
  void set_driving(bool driving) {
    driving_.store(driving, std::memory_order_relaxed);
    pulse();
  }
  /// Once the engine has been reported, the context has failed even if the call returns.
  void throw_if_stuck() const {
    if (stuck_) throw_stuck();
  }

  /// The driver holds the operations, and the host tensors in them, whenever it may touch them.
  /// Holding throws once the engine is stuck. Releasing returns whether they were held.
  void hold_tensors() {
    // With sequential consistency, either this sees `stuck_` or is_lost() sees the hold.
    holding_ = true;
    if (!stuck_) return;
    holding_ = false;
    throw_stuck();
  }
  bool release_tensors() {
    const bool was_holding = holding_.load(std::memory_order_relaxed);
    holding_.store(false, std::memory_order_release);
    return was_holding;
  }
  /// Whether the engine is stuck, the program has been told, and no operation will be touched
  /// again.
  bool is_lost() const { return reported_stuck_ && !holding_; }
  /// Only once the engine is stuck.
  const std::string& cause() const { return cause_; }

  /// Tells the program, unless it has been told already or the watchdog has stood down.
  void report(const Failure& failure);
  void stand_down() { stood_down_ = true; }
  void stop() noexcept { watchdog_.stop(); }

 private:
  void watch_start_up(Watchdog::Silence silence);
  void watch_engine(Watchdog::Silence silence);
  [[noreturn]] void throw_stuck() const;

  const int rank_;
  const Options& options_;
  const Log& log_;
  const ActivityRecord& activity_;
  Duty duty_;  ///< Set before `phase_` becomes null.
  std::atomic<const char*> phase_{"for every rank to construct its Context"};
  std::atomic<bool> connects_hosts_{true};
  std::string cause_;  ///< Set before `stuck_`.
  std::atomic<bool> stuck_{false};
  std::atomic<bool> reported_stuck_{false};
  std::atomic<bool> holding_{false};
  std::atomic<bool> driving_{false};
  std::atomic<bool> stood_down_{false};
  Watchdog watchdog_;  ///< Last, as its thread uses the rest.
};

}  // namespace roundel
