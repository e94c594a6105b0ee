// Watches the transfers that are in flight on the GPU, since no caller need be waiting for them.
// Only the thread that drives the engine calls it.
#pragma once

#include <fmt/core.h>

#include <deque>

#include "base/text.hpp"
#include "comm/engine/process_group.hpp"
#include "comm/health/timeouts.hpp"

namespace roundel::detail {

class InFlightTransfers {
 public:
  explicit InFlightTransfers(ProcessGroup& group) : group_(group) {}

  void add(const FlightRecorder::Transfer& transfer, EventPointer finished) {
    if (transfers_.empty()) last_progress_ = clock_.elapsed();
    transfers_.push_back({transfer, std::move(finished)});
  }

  /// Forgets the transfers that have ended, and returns whether none is left. Warns of a late one,
  /// and throws if one has timed out or NCCL has failed.
  bool poll() {
    if (transfers_.empty()) return true;
    const Duration now = clock_.elapsed();
    while (!transfers_.empty() && transfers_.front().finished->query()) {
      group_.flight_recorder().complete(transfers_.front().transfer);
      transfers_.pop_front();
      last_progress_ = now;
      warned_ = false;
    }
    // Check NCCL after the events, because a kernel that has failed also ends its event.
    group_.gpu_collectives()->check_async_error();
    if (transfers_.empty()) return true;

    const Duration waited = now - last_progress_;
    const bool overdue = waited >= group_.options().timeout + report_delay(group_.rank());
    if (!overdue && (warned_ || waited < group_.options().stall_warning)) return false;
    const std::string message = fmt::format(
        "{} has been on the GPU for {} without ending. Every rank has launched it, so work queued "
        "before it on some rank's GPU is still running, or NCCL is stuck.",
        describe(transfers_.front().transfer.name, transfers_.front().transfer.kind),
        describe_duration(waited));
    if (overdue) throw CommunicationError("gave up (ROUNDEL_TIMEOUT): " + message);
    group_.log().write(LogLevel::warning, message);
    warned_ = true;
    return false;
  }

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
