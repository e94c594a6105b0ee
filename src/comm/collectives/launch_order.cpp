#include "comm/collectives/launch_order.hpp"

#include <algorithm>
#include <random>

namespace roundel {
namespace {

/// Groups with no rank in common cannot number themselves, so the priority is drawn at random.
std::uint64_t draw_priority() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>(1)(entropy);
}

}  // namespace

LaunchOrder::Member::Member(std::shared_ptr<LaunchOrder> order, Device& device,
                            CommHierarchy& hierarchy, WaitPolicy& wait_policy)
    : order_(std::move(order)),
      device_(device),
      hierarchy_(hierarchy),
      wait_policy_(wait_policy),
      priority_(hierarchy.global().broadcast_object(draw_priority())) {}

// The ranks keep passing barriers while they wait, so that none looks dead.
void LaunchOrder::Member::acquire() {
  constexpr Duration shortest_try = std::chrono::microseconds(100);
  AwakeClock clock;
  for (Duration next_check = wait_check_period;;) {
    const Duration waited = clock.elapsed();
    const bool is_mine =
        order_->try_acquire(priority_, std::max(shortest_try, backoff_after(waited)));
    if (hierarchy_.on_all_ranks(is_mine)) break;
    order_->give_back(priority_);
    wait_policy_.mark_progress();
    if (waited < next_check) continue;
    wait_policy_.check(waited, {});
    next_check = waited + wait_check_period;
  }
  order_->last_turn_->wait(device_.stream());
}

bool LaunchOrder::try_acquire(std::uint64_t priority, Duration limit) {
  std::unique_lock lock(mutex_);
  asking_.insert(priority);
  const auto is_next = [&] { return holder_ == 0 && *asking_.rbegin() == priority; };
  if (!changed_.wait_for(lock, limit, is_next)) return false;
  holder_ = priority;
  return true;
}

void LaunchOrder::give_back(std::uint64_t priority) {
  const std::lock_guard lock(mutex_);
  if (holder_ == priority) holder_ = 0;
  changed_.notify_all();
}

void LaunchOrder::leave(std::uint64_t priority) {
  const std::lock_guard lock(mutex_);
  if (holder_ == priority) holder_ = 0;
  asking_.erase(priority);
  changed_.notify_all();
}

}  // namespace roundel
