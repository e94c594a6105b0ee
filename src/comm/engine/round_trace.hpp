// Puts the coordinator's work on the timeline, and does nothing if there is none. For the driving
// thread.
#pragma once

#include <span>

#include "comm/engine/operation.hpp"
#include "comm/trace/timeline.hpp"

namespace roundel::detail {

class RoundTrace {
 public:
  explicit RoundTrace(Timeline* timeline) : timeline_(timeline) {}

  /// The rounds that a rank with work needs until one launches something make one span.
  void begin_round(bool has_work);
  void end_negotiation(std::size_t launches);
  void end_fusion(std::size_t operations, std::size_t transfers);
  /// One that is `queued` on a GPU ends later.
  void end_transfer(std::span<const OperationPointer> batch, Clock::time_point start,
                    std::uint64_t bytes, bool queued);

 private:
  bool is_on() const { return timeline_ != nullptr && timeline_->is_recording(); }

  Timeline* timeline_;
  Clock::time_point since_;
  int rounds_ = 0;
};

}  // namespace roundel::detail
