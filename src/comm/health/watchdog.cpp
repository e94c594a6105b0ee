#include "comm/health/watchdog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "base/thread.hpp"
#include "comm/health/timeouts.hpp"

namespace roundel {

WatchdogTimer::WatchdogTimer(const Options& options, std::function<void(Stall)> on_stall)
    : tick_(std::clamp<Duration>(
          std::min({options.stall_warning, options.timeout, options.dead_after}) / 4,
          std::chrono::milliseconds(10), std::chrono::seconds(1))),
      on_stall_(std::move(on_stall)),
      thread_(start_thread_without_signals("roundel watch", [this] { run(); })) {}

void WatchdogTimer::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void WatchdogTimer::run() {
  Duration stalled_for{0};
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, tick_, [&] { return stopping_; })) {
    if (made_progress_.exchange(false, std::memory_order_relaxed)) {
      stalled_for = {};
      continue;
    }
    stalled_for += tick_;
    on_stall_({stalled_for - tick_, stalled_for});
  }
}

EngineWatchdog::EngineWatchdog(int rank, const Options& options, const Log& log,
                               const FlightRecorder& recorder)
    : rank_(rank),
      options_(options),
      log_(log),
      recorder_(recorder),
      timer_(options, [this](WatchdogTimer::Stall stall) {
        if (disarmed_) return;
        phase_ != nullptr ? check_startup(stall) : check_engine(stall);
      }) {}

void EngineWatchdog::enter_phase(const char* phase, bool connects_hosts) {
  phase_ = phase;
  connects_hosts_ = connects_hosts;
  mark_progress();
}

std::string EngineWatchdog::describe_startup(Duration waited, const char* detail) const {
  const char* phase = phase_;  // It is null if start-up has ended just now.
  std::string wait = fmt::format("waited {} at start-up {}{}", describe_duration(waited),
                                 phase != nullptr ? phase : "for its last step", detail);
  if (!connects_hosts_) return wait;
  return fmt::format(
      "{}. If every rank has got that far, the first contact between the hosts is failing. {}",
      wait, connection_advice);
}

Duration EngineWatchdog::phase_warning_time() const {
  return connects_hosts_ ? connection_warning_time(options_) : startup_warning_time(options_);
}

void EngineWatchdog::begin(Config config) {
  config_ = std::move(config);
  enter_phase(nullptr);
  if (!options_.heartbeats) stop();
}

void EngineWatchdog::report(const Failure& failure) {
  if (!disarmed_.exchange(true)) call_failure_handler(options_, failure, log_);
}

void EngineWatchdog::check_startup(WatchdogTimer::Stall stall) {
  const auto describe_wait = [&] {
    return describe_startup(stall.now, ", in a call that does not return");
  };
  const Duration limit = std::max<Duration>(options_.timeout, min_stuck_time);
  if (stall.has_just_reached(limit + report_delay(rank_))) {
    cause_ = "gave up (ROUNDEL_TIMEOUT): " + describe_wait();
    stuck_ = true;
    log_.write(LogLevel::error, cause_);
    report({cause_, /*found_here=*/true, {}});
    reported_stuck_ = true;
  } else if (logs_common_warnings(rank_) && stall.has_just_reached(phase_warning_time())) {
    log_.write(LogLevel::warning, describe_wait());
  }
}

void EngineWatchdog::check_engine(WatchdogTimer::Stall stall) {
  if (!config_.heartbeats && !driving_.load(std::memory_order_relaxed)) return;
  // The limit is the one after which the other ranks give up on this one.
  const bool taken_for_dead = config_.heartbeats && config_.has_peers;
  const Duration limit =
      std::max<Duration>(taken_for_dead ? options_.dead_after : options_.timeout, min_stuck_time);
  // Report a tick early, since this rank knows more about the cause than the others do.
  if (!stall.has_just_reached(limit - timer_.tick())) return;
  cause_ = fmt::format("its engine has been stuck for {} ({}), most likely inside a call to {}",
                       describe_duration(limit),
                       taken_for_dead ? "ROUNDEL_DEAD_AFTER" : "ROUNDEL_TIMEOUT",
                       config_.has_gpu ? "NCCL, CUDA or MPI" : "MPI");
  stuck_ = true;
  const std::string message = fmt::format("{} reports: {}", config_.rank, cause_);
  log_.write(LogLevel::error,
             fmt::format("{}\n  {}: {}", message, config_.rank, recorder_.summary()));
  report({message, /*found_here=*/true, {}});
  reported_stuck_ = true;
}

}  // namespace roundel
