// Lets a context and its process sets use NCCL on one GPU without a deadlock.
//
// A NCCL kernel holds the GPU until its peers arrive, so all GPUs must run the kernels of their
// communicators in one order. NCCL_LAUNCH_ORDER_IMPLICIT only carries the host's order over to the
// GPU, and groups that negotiate independently have no such order. So they take turns. A group
// queues a transfer only while it holds the turn on all its ranks at once, and its stream first
// waits for the turn before. Every GPU therefore runs transfers in the order of those moments.
//
// A group that gets the turn on only some ranks gives it back and tries again. No group gets it
// while one of a higher priority is asking, so the highest always succeeds.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "comm/transport/hierarchy.hpp"
#include "runtime/device.hpp"

namespace roundel {

/// The groups on one GPU share this, from any thread.
class LaunchOrder {
 public:
  /// One group's part in the order. Only the thread that drives the group uses it.
  class Member {
   public:
    /// Collective. `wait_policy` governs the wait for a turn.
    Member(std::shared_ptr<LaunchOrder> order, Device& device, CommHierarchy& hierarchy,
           WaitPolicy& wait_policy);

    const std::shared_ptr<LaunchOrder>& order() const { return order_; }

    /// Collective. Calls `launch`, which may queue NCCL's kernels on the device's stream.
    template <class Launch>
    void in_turn(Launch launch) {
      const auto leave = [](Member* self) { self->order_->leave(self->priority_); };
      const std::unique_ptr<Member, decltype(leave)> guard(this, leave);
      acquire();
      launch();
      order_->last_turn_ = device_.record_event(device_.stream());
    }

   private:
    void acquire();

    std::shared_ptr<LaunchOrder> order_;
    Device& device_;
    CommHierarchy& hierarchy_;
    WaitPolicy& wait_policy_;
    std::uint64_t priority_;  ///< It is equal on all the group's ranks, and never 0.
  };

  /// `claim` keeps other contexts off the GPU, and `queued` ends the work that is on it already.
  LaunchOrder(std::shared_ptr<const void> claim, EventPointer queued)
      : claim_(std::move(claim)), last_turn_(std::move(queued)) {}

 private:
  /// The group goes on asking until it leaves.
  bool try_acquire(std::uint64_t priority, Duration limit);
  void give_back(std::uint64_t priority);
  void leave(std::uint64_t priority);

  std::shared_ptr<const void> claim_;
  EventPointer last_turn_;  ///< Only the holder of the turn uses it.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<std::uint64_t> asking_;
  std::uint64_t holder_ = 0;
};

}  // namespace roundel
