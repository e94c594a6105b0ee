// Puts the coordinator's negotiation, fusion and transfers on the timeline, if there is one. Only
// the thread that drives the engine calls it.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "comm/engine/operation.hpp"
#include "comm/engine/process_group.hpp"
#include "comm/trace/chrome_trace.hpp"
#include "comm/trace/timeline.hpp"

namespace roundel::detail {

class RoundTrace {
 public:
  explicit RoundTrace(const ProcessGroup& group) : group_(group) {}

  /// One span covers all the rounds that a rank with work needs until something launches.
  void begin_round(bool has_work) {
    if (!is_on()) rounds_ = 0;
    if (!is_on() || !has_work) return;
    if (rounds_++ == 0) since_ = Clock::now();
  }

  void end_negotiation(std::size_t launches) {
    if (!is_on() || launches == 0 || rounds_ == 0) return;
    const Clock::time_point now = Clock::now();
    timeline()->add("negotiation", "negotiate", since_, now,
                    fmt::format(R"("rounds":{},"ready":{})", std::exchange(rounds_, 0), launches));
    since_ = Clock::now();
  }

  void end_fusion(std::size_t operations, std::size_t transfers) {
    if (!is_on() || operations == 0) return;
    timeline()->add("transfers", "fuse", since_, Clock::now(),
                    fmt::format(R"("operations":{},"transfers":{})", operations, transfers));
  }

  /// A transfer that is `queued` on a GPU ends later than its span.
  void end_transfer(std::span<const OperationPointer> batch, Clock::time_point start,
                    std::uint64_t bytes, bool queued) {
    if (!is_on()) return;
    const Clock::time_point end = Clock::now();
    constexpr std::size_t max_names = 16;
    std::string arguments = fmt::format(R"("bytes":{},"operations":{},{}"tensors":[)", bytes,
                                        batch.size(), queued ? R"("only_queued":true,)" : "");
    for (const OperationPointer& operation : batch.first(std::min(batch.size(), max_names))) {
      trace::append_quoted(arguments, operation->request.name);
      arguments += ',';
    }
    arguments.back() = ']';
    timeline()->add("transfers", describe(batch.front()->request), start, end, arguments);
  }

 private:
  Timeline* timeline() const { return group_.timeline(); }
  bool is_on() const { return timeline() != nullptr && timeline()->is_recording(); }

  const ProcessGroup& group_;
  Clock::time_point since_;
  int rounds_ = 0;
};

}  // namespace roundel::detail
