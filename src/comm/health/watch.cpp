#include "comm/health/watch.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "comm/health/findings.hpp"
#include "comm/health/turns.hpp"
#include "comm/transport/alarm.hpp"

namespace roundel::detail {

void Watch::listen_on(const Communicator& job) {
  job_ = &job;
  roll_call_.emplace(job, [this] {
    const Activity activity = activity_.read();
    const bool is_between_transfers = activity.launched == activity.completed;
    return activity_.summary() + (is_between_transfers ? describe_work() : "");
  });
}

void Watch::begin(const Subject& subject) {
  subject_ = subject;
  if (subject.has_own_core) helper_.set_spin_time(std::chrono::microseconds(200));
}

void Watch::run_on_helper(Worker::Task task) {
  helper_.post(std::move(task));
  if (!helper_.wait([this] { return watchdog_.is_lost(); })) watchdog_.throw_if_stuck();
}

void Watch::request_failure(std::exception_ptr cause) {
  const std::lock_guard lock(request_mutex_);
  if (!requested_failure_) requested_failure_ = std::move(cause);
}

void Watch::throw_if_requested() {
  watchdog_.throw_if_stuck();
  const std::lock_guard lock(request_mutex_);
  if (requested_failure_) std::rethrow_exception(requested_failure_);
}

Duration Watch::spin_time() const {
  // With ranks sharing cores, the rank that we wait for may need this very core.
  if (!subject_ || !subject_->has_own_core) return {};
  // If the caller is blocked the core has nothing better to do, and waking from sleep is slow.
  return std::chrono::microseconds(caller_blocked_.load(std::memory_order_relaxed) ? 1000 : 20);
}

void Watch::look_for_failures() {
  throw_if_requested();
  if (job_ != nullptr) {
    std::optional<Alarm> alarm = receive_alarm(*job_);
    roll_call_->serve();  // Second, so that a call which came with the alarm is answered.
    if (alarm) throw Alarm(std::move(*alarm));
  }
  if (poll_) poll_();
}

void Watch::OfDevice::check(Duration waited, const std::vector<int>&) {
  may_hang(watch_, [&] { watch_.look_for_failures(); });
  watch_.apply_limits(waited, last_waited_, watch_.options_.stall_warning,
                      fmt::format("no answer from a GPU or from NCCL for {}{}",
                                  describe_duration(waited), watch_.describe_work()));
}

void Watch::check(Duration waited, const std::vector<int>& late_ranks) {
  const auto look_around = [this, waited, late_ranks] {
    look_for_failures();
    if (!subject_) {
      check_start_up(waited);
    } else if (subject_->heartbeats) {
      check_with_heartbeats(waited, late_ranks);
    } else {
      check_without_heartbeats(waited, late_ranks);
    }
  };
  may_hang(*this, [&] { isolate(look_around); });
}

void Watch::check_start_up(Duration waited) {
  apply_limits(waited, last_waited_,
               speaks_for_many(rank_) ? watchdog_.phase_warning() : Duration::max(),
               watchdog_.describe_start_up(waited));
}

void Watch::check_with_heartbeats(Duration waited, const std::vector<int>& late_ranks) {
  Inquiry& inquiry = before_giving_up_;
  if (inquiry.advance(*roll_call_, rank_, waited, options_.dead_after) !=
      Inquiry::State::concluded) {
    return;
  }
  throw RanksAreSilent(
      fmt::format(
          "{} (ROUNDEL_DEAD_AFTER). {}", describe_wait(waited, inquiry, late_ranks),
          explain_silence(roll_call_->silent_since(inquiry.call()), rank_, *subject_->hosts)),
      inquiry.call());
}

void Watch::check_without_heartbeats(Duration waited, const std::vector<int>& late_ranks) {
  using State = Inquiry::State;
  if (waited < std::exchange(last_waited_, waited)) {
    has_warned_ = false;
    before_warning_ = {};
  }
  if (before_giving_up_.advance(*roll_call_, rank_, waited, settings_.late_rank_timeout()) ==
      State::concluded) {
    throw RanksAreSilent(fmt::format("gave up ({}): {}", settings_.late_rank_timeout_name(),
                                     describe_wait(waited, before_giving_up_, late_ranks)),
                         before_giving_up_.call());
  }
  if (has_warned_) return;
  const State state = before_warning_.advance(*roll_call_, rank_, waited, options_.stall_warning);
  has_warned_ = state != State::open;
  if (state == State::concluded) {
    log_.write(LogLevel::warning, describe_wait(waited, before_warning_, late_ranks));
  }
}

void Watch::apply_limits(Duration waited, Duration& last_waited, Duration warning,
                         const std::string& description) const {
  if (waited >= options_.timeout + turn_to_speak(rank_)) {
    throw CommunicationError("gave up (ROUNDEL_TIMEOUT): " + description);
  }
  const Duration before = std::exchange(last_waited, waited);
  const bool just_passed = before < warning || before > waited;
  if (waited >= warning && just_passed) {
    log_.write(LogLevel::warning, description);
  }
}

std::string Watch::describe_wait(Duration waited, const Inquiry& inquiry,
                                 const std::vector<int>& late_ranks) const {
  std::vector<int> ranks = roll_call_->silent_since(inquiry.call());
  if (ranks.empty()) ranks = late_ranks;
  return fmt::format("no answer from {} for {}{}",
                     ranks.empty() ? "MPI" : describe_ranks(ranks, *subject_->hosts),
                     describe_duration(waited), describe_work());
}

std::string Watch::describe_work() const {
  const auto work = describe_work_ ? describe_work_() : std::vector<std::string>{};
  return work.empty() ? "" : ", while waiting for " + describe_list(work);
}

}  // namespace roundel::detail
