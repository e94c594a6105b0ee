#include "comm/engine/device_flights.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "comm/health/turns.hpp"

namespace roundel::detail {

void DeviceFlights::add(const ActivityRecord::Transfer& transfer, EventPointer finished) {
  if (flights_.empty()) last_progress_ = clock_.elapsed();
  flights_.push_back({transfer, std::move(finished)});
}

bool DeviceFlights::poll() {
  if (flights_.empty()) return true;
  const Duration now = clock_.elapsed();
  while (!flights_.empty() && flights_.front().finished->reached()) {
    job_.activity().complete(flights_.front().transfer);
    flights_.pop_front();
    last_progress_ = now;
    warned_ = false;
  }
  // After the events, since a kernel that has failed may also have ended.
  job_.gpu_collectives()->check_group();
  if (flights_.empty()) return true;

  const Duration waited = now - last_progress_;
  const bool overdue = waited >= job_.options().timeout + turn_to_speak(job_.rank());
  if (!overdue && (warned_ || waited < job_.options().stall_warning)) return false;
  const std::string message = fmt::format(
      "{} has been on the GPU for {} without ending. Every rank has launched it, so work queued "
      "before it on some rank's GPU is still running, or NCCL is stuck.",
      describe(flights_.front().transfer.name, flights_.front().transfer.kind),
      describe_duration(waited));
  if (overdue) throw CommunicationError("gave up (ROUNDEL_TIMEOUT): " + message);
  job_.log().write(LogLevel::warning, message);
  warned_ = true;
  return false;
}

}  // namespace roundel::detail
