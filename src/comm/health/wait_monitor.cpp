#include "comm/health/wait_monitor.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "comm/health/timeouts.hpp"
#include "comm/transport/control_channel.hpp"

namespace roundel::detail {

void WaitMonitor::attach(const Communicator& global) {
  global_ = &global;
  liveness_probe_.emplace(global, [this] {
    const Activity activity = recorder_.read();
    const bool is_between_transfers = activity.launched == activity.completed;
    return recorder_.summary() + (is_between_transfers ? describe_work() : "");
  });
}

void WaitMonitor::begin(const Config& config) {
  config_ = config;
  if (config.has_own_core) helper_.set_spin_time(std::chrono::microseconds(200));
}

void WaitMonitor::run_on_helper(Worker::Task task) {
  helper_.post(std::move(task));
  if (!helper_.wait([this] { return watchdog_.can_abandon_engine(); })) watchdog_.throw_if_stuck();
}

void WaitMonitor::request_failure(std::exception_ptr cause) {
  const std::lock_guard lock(request_mutex_);
  if (!requested_failure_) requested_failure_ = std::move(cause);
}

void WaitMonitor::throw_if_requested() {
  watchdog_.throw_if_stuck();
  const std::lock_guard lock(request_mutex_);
  if (requested_failure_) std::rethrow_exception(requested_failure_);
}

Duration WaitMonitor::spin_time() const {
  // With ranks sharing cores, the rank that we wait for may need this very core.
  if (!config_ || !config_->has_own_core) return {};
  // If the caller is blocked the core has nothing better to do, and waking from sleep is slow.
  return std::chrono::microseconds(caller_blocked_.load(std::memory_order_relaxed) ? 1000 : 20);
}

void WaitMonitor::poll_for_failures() {
  throw_if_requested();
  if (global_ != nullptr) {
    std::optional<AbortNotice> notice = receive_abort_notice(*global_);
    // This comes second, so that a ping which arrived with the notice still gets its reply.
    liveness_probe_->serve();
    if (notice) throw AbortNotice(std::move(*notice));
  }
  if (failure_poll_) failure_poll_();
}

void WaitMonitor::DevicePolicy::check(Duration waited, const std::vector<int>&) {
  may_hang(monitor_, [&] { monitor_.poll_for_failures(); });
  monitor_.apply_limits(waited, last_waited_, monitor_.options_.stall_warning,
                        fmt::format("no answer from a GPU or from NCCL for {}{}",
                                    describe_duration(waited), monitor_.describe_work()));
}

void WaitMonitor::check(Duration waited, const std::vector<int>& late_ranks) {
  const auto check_limits = [this, waited, late_ranks] {
    poll_for_failures();
    if (!config_) {
      check_startup(waited);
    } else if (config_->heartbeats) {
      check_with_heartbeats(waited, late_ranks);
    } else {
      check_without_heartbeats(waited, late_ranks);
    }
  };
  may_hang(*this, [&] { isolate(check_limits); });
}

void WaitMonitor::check_startup(Duration waited) {
  apply_limits(waited, last_waited_,
               logs_common_warnings(rank_) ? watchdog_.phase_warning_time() : Duration::max(),
               watchdog_.describe_startup(waited));
}

void WaitMonitor::check_with_heartbeats(Duration waited, const std::vector<int>& late_ranks) {
  if (timeout_schedule_.advance(*liveness_probe_, rank_, waited, options_.dead_after) !=
      ProbeSchedule::State::concluded) {
    return;
  }
  const std::vector<int> unresponsive = liveness_probe_->state().unresponsive().list();
  throw PeerTimeout(fmt::format("{} (ROUNDEL_DEAD_AFTER). {}", describe_wait(waited, late_ranks),
                                explain_unresponsive(unresponsive, rank_, *config_->hosts)));
}

void WaitMonitor::check_without_heartbeats(Duration waited, const std::vector<int>& late_ranks) {
  using State = ProbeSchedule::State;
  if (waited < std::exchange(last_waited_, waited)) {
    has_warned_ = false;
    warning_schedule_ = {};
  }
  if (timeout_schedule_.advance(*liveness_probe_, rank_, waited, settings_.late_rank_timeout()) ==
      State::concluded) {
    throw PeerTimeout(fmt::format("gave up ({}): {}", settings_.late_rank_timeout_name(),
                                  describe_wait(waited, late_ranks)));
  }
  if (has_warned_) return;
  const State state =
      warning_schedule_.advance(*liveness_probe_, rank_, waited, options_.stall_warning);
  has_warned_ = state != State::pending;
  if (state == State::concluded) {
    log_.write(LogLevel::warning, describe_wait(waited, late_ranks));
  }
}

void WaitMonitor::apply_limits(Duration waited, Duration& last_waited, Duration warning,
                               const std::string& description) const {
  if (waited >= options_.timeout + report_delay(rank_)) {
    throw CommunicationError("gave up (ROUNDEL_TIMEOUT): " + description);
  }
  const Duration before = std::exchange(last_waited, waited);
  const bool just_passed = before < warning || before > waited;
  if (waited >= warning && just_passed) {
    log_.write(LogLevel::warning, description);
  }
}

std::string WaitMonitor::describe_wait(Duration waited, const std::vector<int>& late_ranks) const {
  std::vector<int> ranks = liveness_probe_->state().unresponsive().list();
  if (ranks.empty()) ranks = late_ranks;
  return fmt::format("no answer from {} for {}{}",
                     ranks.empty() ? "MPI" : describe_ranks(ranks, *config_->hosts),
                     describe_duration(waited), describe_work());
}

std::string WaitMonitor::describe_work() const {
  const auto work = describe_work_ ? describe_work_() : std::vector<std::string>{};
  return work.empty() ? "" : ", while waiting for " + describe_list(work);
}

}  // namespace roundel::detail
