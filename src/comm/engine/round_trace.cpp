#include "comm/engine/round_trace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "comm/trace/trace_events.hpp"

namespace roundel::detail {

void RoundTrace::begin_round(bool has_work) {
  if (!is_on() || !has_work) return;
  if (rounds_++ == 0) since_ = Clock::now();
}

void RoundTrace::end_negotiation(std::size_t launches) {
  if (!is_on() || launches == 0 || rounds_ == 0) return;
  const Clock::time_point now = Clock::now();
  timeline_->add("negotiation", "negotiate", since_, now,
                 fmt::format(R"("rounds":{},"ready":{})", std::exchange(rounds_, 0), launches));
  since_ = Clock::now();
}

void RoundTrace::end_fusion(std::size_t operations, std::size_t transfers) {
  if (!is_on() || operations == 0) return;
  timeline_->add("transfers", "fuse", since_, Clock::now(),
                 fmt::format(R"("operations":{},"transfers":{})", operations, transfers));
}

void RoundTrace::end_transfer(std::span<const OperationPointer> batch, Clock::time_point start,
                              std::uint64_t bytes, bool queued) {
  if (!is_on()) return;
  const Clock::time_point end = Clock::now();
  constexpr std::size_t most_names = 16;
  std::string arguments = fmt::format(R"("bytes":{},"operations":{},{}"tensors":[)", bytes,
                                      batch.size(), queued ? R"("only_queued":true,)" : "");
  for (const OperationPointer& operation : batch.first(std::min(batch.size(), most_names))) {
    trace::append_quoted(arguments, operation->request.name);
    arguments += ',';
  }
  arguments.back() = ']';
  const protocol::Request& first = batch.front()->request;
  timeline_->add("transfers", describe(first.name, first.signature.kind), start, end, arguments);
}

}  // namespace roundel::detail
