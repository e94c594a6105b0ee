#include "comm/health/engine_watchdog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "comm/health/failure_handler.hpp"
#include "comm/health/first_contact.hpp"
#include "comm/health/turns.hpp"
#include "roundel/errors.hpp"

namespace roundel {

EngineWatchdog::EngineWatchdog(int rank, const Options& options, const Log& log,
                               const ActivityRecord& activity)
    : rank_(rank),
      options_(options),
      log_(log),
      activity_(activity),
      watchdog_(options, [this](Watchdog::Silence silence) {
        if (stood_down_) return;
        phase_ != nullptr ? watch_start_up(silence) : watch_engine(silence);
      }) {}

void EngineWatchdog::enter_phase(const char* phase, bool connects_hosts) {
  phase_ = phase;
  connects_hosts_ = connects_hosts;
  pulse();
}

std::string EngineWatchdog::describe_start_up(Duration waited, const char* detail) const {
  const char* phase = phase_;  // It is null if start-up has ended just now.
  std::string wait = fmt::format("waited {} at start-up {}{}", describe_duration(waited),
                                 phase != nullptr ? phase : "for its last step", detail);
  if (!connects_hosts_) return wait;
  return fmt::format(
      "{}. If every rank has got that far, the first contact between the hosts is failing. {}",
      wait, first_contact_advice);
}

Duration EngineWatchdog::phase_warning() const {
  return connects_hosts_ ? first_contact_warning(options_) : start_up_warning(options_);
}

void EngineWatchdog::begin(Duty duty) {
  duty_ = std::move(duty);
  enter_phase(nullptr);
  if (!options_.heartbeats) stop();
}

void EngineWatchdog::report(const Failure& failure) {
  if (!stood_down_.exchange(true)) call_failure_handler(options_, failure, log_);
}

void EngineWatchdog::watch_start_up(Watchdog::Silence silence) {
  const auto describe_wait = [&] {
    return describe_start_up(silence.now, ", in a call that does not return");
  };
  const Duration limit = std::max<Duration>(options_.timeout, shortest_stuck_time);
  if (silence.has_just_reached(limit + turn_to_speak(rank_))) {
    cause_ = "gave up (ROUNDEL_TIMEOUT): " + describe_wait();
    stuck_ = true;
    log_.write(LogLevel::error, cause_);
    report({cause_, /*found_here=*/true, {}});
    reported_stuck_ = true;
  } else if (speaks_for_many(rank_) && silence.has_just_reached(phase_warning())) {
    log_.write(LogLevel::warning, describe_wait());
  }
}

void EngineWatchdog::watch_engine(Watchdog::Silence silence) {
  if (!duty_.heartbeats && !driving_.load(std::memory_order_relaxed)) return;
  // The limit is the one after which the others give up on this rank.
  const bool taken_for_dead = duty_.heartbeats && duty_.has_peers;
  const Duration limit = std::max<Duration>(taken_for_dead ? options_.dead_after : options_.timeout,
                                            shortest_stuck_time);
  // A tick early, since this rank knows more of the cause than they do.
  if (!silence.has_just_reached(limit - watchdog_.tick())) return;
  cause_ = fmt::format("its engine has been stuck for {} ({}), most likely inside a call to {}",
                       describe_duration(limit),
                       taken_for_dead ? "ROUNDEL_DEAD_AFTER" : "ROUNDEL_TIMEOUT",
                       duty_.has_gpu ? "NCCL, CUDA or MPI" : "MPI");
  stuck_ = true;
  const std::string message = fmt::format("{} reports: {}", duty_.rank, cause_);
  log_.write(LogLevel::error,
             fmt::format("{}\n  {}: {}", message, duty_.rank, activity_.summary()));
  report({message, /*found_here=*/true, {}});
  reported_stuck_ = true;
}

void EngineWatchdog::throw_stuck() const { throw CommunicationError(cause_); }

}  // namespace roundel
