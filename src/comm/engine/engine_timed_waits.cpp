// The Engine's waits that end at a deadline, and so must never get caught in a round.
#include <algorithm>

#include "comm/engine/engine.hpp"

namespace roundel::detail {

bool Engine::wait_until(Operation& operation, Clock::time_point deadline) {
  throw_if_forked();
  if (operation.request.signature.is_point_to_point()) {
    wait_for_message(operation, deadline);
  } else if (!operation.done) {
    Lock lock(mutex_);
    if (group_.allows_threads()) {
      ++timed_callers_;
      group_.monitor().set_caller_blocked(true);
      drive_briefly(lock, operation, deadline);
      leave_to_thread(lock, operation, deadline);
      if (--timed_callers_ + blocked_callers_ == 0) group_.monitor().set_caller_blocked(false);
    } else {
      // Even a deadline that has passed allows one round, or nothing would ever advance.
      drive_until(lock, Isolation::unless_handled, [&, before = statistics_.rounds] {
        return operation.done || driver_abandoned_ ||
               (statistics_.rounds > before && Clock::now() >= deadline);
      });
      fail_if_abandoned(operation);
    }
  }
  run_due_callbacks();
  return operation.done;
}

// Between nodes a caller would hand each round to a helper thread, so driving would save nothing.
void Engine::drive_briefly(Lock& lock, const Operation& operation, Clock::time_point deadline) {
  if (group_.hierarchy().cross_size() > 1 || !Coordinator::is_brief(operation.request.signature))
    return;
  const Clock::time_point limit = std::min(deadline, Clock::now() + group_.monitor().spin_time());
  while (!operation.done && !driving_ && !mid_round_ && !stopped_ && round_is_due()) {
    drive(lock, isolates(Isolation::unless_handled), limit);
    if (Clock::now() >= limit) break;
  }
}

void Engine::leave_to_thread(Lock& lock, Operation& operation, Clock::time_point deadline) {
  if (!driving_ && (has_work_ || has_new_input_ || stopped_)) wake_thread_.notify_one();
  while (!operation.done) {
    if (driving_ && group_.watchdog().can_abandon_engine()) abandon_driver();
    fail_if_abandoned(operation);
    const Clock::time_point now = Clock::now();
    if (operation.done || now >= deadline) return;
    wake_callers_.wait_until(lock, std::min(deadline, now + driver_check_interval));
  }
}

// This enters no round, because a round would wait for ranks that have no part in the message.
void Engine::wait_for_message(const Operation& operation, Clock::time_point deadline) {
  for (Clock::time_point moved = Clock::now(); !operation.done;) {
    const Clock::time_point next_check = std::min(deadline, Clock::now() + wait_check_period);
    if (group_.allows_threads()) {
      Lock lock(mutex_);
      if (wake_callers_.wait_until(lock, next_check, [&] { return operation.done.load(); })) return;
      if (driving_ && group_.watchdog().can_abandon_engine()) abandon_driver();
    } else {
      do {
        if (point_to_point_->serve()) moved = Clock::now();
        if (operation.done) return;
        std::this_thread::sleep_for(backoff_after(Clock::now() - moved));
      } while (Clock::now() < next_check);
    }
    point_to_point_->check_thread();
    if (!group_.heartbeat()) check_for_failures(Isolation::always);
    if (Clock::now() >= deadline) return;
  }
}

bool Engine::wait_for_end(Operation& operation, Clock::time_point deadline) {
  if (!wait_until(operation, deadline)) return false;
  bool ended = !operation.finished;
  if (!ended) poll_for([&] { return (ended = poll(operation)) || Clock::now() >= deadline; });
  return ended;
}

bool Engine::wait_passively(const Operation& operation, Duration limit) {
  Lock lock(mutex_);
  if (!group_.allows_threads()) return operation.done;
  wake_thread_.notify_one();
  return wake_callers_.wait_for(lock, limit, [&] { return operation.done.load(); });
}

}  // namespace roundel::detail
