// Watches the transfers that are in flight on the GPU, since no caller need be waiting for them.
// Only the thread that drives the engine calls it.
#pragma once

#include <deque>

#include "base/clock.hpp"
#include "comm/engine/process_group.hpp"

namespace roundel::detail {

class InFlightTransfers {
 public:
  explicit InFlightTransfers(ProcessGroup& group) : group_(group) {}

  void add(const FlightRecorder::Transfer& transfer, EventPointer finished);
  /// Forgets the transfers that have ended, and returns whether none is left. Warns of a late one,
  /// and throws if one has timed out or NCCL has failed.
  bool poll();

 private:
  struct Entry {
    FlightRecorder::Transfer transfer;
    EventPointer finished;
  };

  ProcessGroup& group_;
  std::deque<Entry> transfers_;  ///< They share a stream, so they end in order.
  AwakeClock clock_;
  Duration last_progress_{0};
  bool warned_ = false;
};

}  // namespace roundel::detail
