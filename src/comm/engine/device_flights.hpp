// Transfers that are queued on the GPU but have not ended. Nobody need be waiting for them, so the
// engine watches them here. For the driving thread.
#pragma once

#include <deque>

#include "base/clock.hpp"
#include "comm/engine/job.hpp"

namespace roundel::detail {

class DeviceFlights {
 public:
  explicit DeviceFlights(Job& job) : job_(job) {}

  void add(const ActivityRecord::Transfer& transfer, EventPointer finished);
  /// Forgets those that have ended, and returns whether none is left. Warns of one that is late,
  /// and throws if one is overdue or NCCL has failed. With none left, it trims the GPU's cache.
  bool poll();

 private:
  struct Flight {
    ActivityRecord::Transfer transfer;
    EventPointer finished;
  };

  Job& job_;
  std::deque<Flight> flights_;  ///< They share a stream, so they end in order.
  AwakeClock clock_;
  Duration last_progress_{0};
  bool warned_ = false;
};

}  // namespace roundel::detail
