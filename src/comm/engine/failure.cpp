// What the driving thread does when its process group fails: it says why, tells the other ranks,
// logs what each of them was doing, and tells the program. Only the rank that finds a fault logs
// it, so the first message of a job is the cause, and a large job does not repeat it.
#include <fmt/core.h>

#include "base/text.hpp"
#include "comm/engine/process_group.hpp"
#include "comm/health/liveness_probe.hpp"
#include "comm/transport/control_channel.hpp"

namespace roundel::detail {
namespace {

void log_replies(ProcessGroup& group, std::uint64_t ping_number) {
  group.log().write(LogLevel::error,
                    describe_replies(group.monitor().liveness_probe().replies_to(ping_number),
                                     group.topology().hosts));
}

Failure report_unresponsive(ProcessGroup& group, const std::string& message,
                            std::uint64_t ping_number) {
  const std::vector<int> unresponsive =
      group.monitor().liveness_probe().unresponsive_since(ping_number);
  const AbortNotice notice{message, find_lost_hosts(unresponsive, group.topology().hosts)};
  group.log().write(LogLevel::error, message);
  log_replies(group, ping_number);
  send_abort_notice(group.ranks(), notice, unresponsive);
  return {message, /*found_here=*/true, notice.lost_hosts};
}

Failure report_error(ProcessGroup& group, const std::string& message) {
  group.log().write(LogLevel::error, message);
  // The liveness probe goes first, because a rank replies to nothing after an abort notice.
  LivenessProbe& liveness_probe = group.monitor().liveness_probe();
  const std::uint64_t ping_number = liveness_probe.ping();
  send_abort_notice(group.ranks(), {message, {}});
  try {
    // An idle rank hears of it at its next heartbeat.
    poll_for_at_most(group.heartbeat().value_or(Duration{0}) + std::chrono::milliseconds(500), [&] {
      group.watchdog().mark_progress();
      liveness_probe.serve();
      return liveness_probe.unresponsive_since(ping_number).empty();
    });
  } catch (const Error&) {
    // MPI itself may have failed, so the replies so far must do.
  }
  if (!liveness_probe.other_rank_reports()) log_replies(group, ping_number);
  return {message, /*found_here=*/true, {}};
}

}  // namespace

GroupFailure propagate_failure(ProcessGroup& group, const std::exception_ptr& cause) noexcept {
  const std::string me = describe_ranks({group.rank()}, group.topology().hosts);
  Failure failure;
  bool is_user_abort = false;
  try {
    std::rethrow_exception(cause);
  } catch (const AbortNotice& notice) {
    is_user_abort = notice.is_user_abort;
    failure = {notice.message, /*found_here=*/false, notice.lost_hosts};
  } catch (const AbortRequested& abort) {
    failure.message = fmt::format("{} aborted: {}", me, escape_controls(abort.reason));
    is_user_abort = true;
    send_abort_notice(group.ranks(), {failure.message, {}, is_user_abort});
    group.watchdog().disarm();  // The program asked for this, and needs no report.
  } catch (const PeerTimeout& error) {
    failure = report_unresponsive(group, fmt::format("{} reports: {}", me, error.what()),
                                  error.ping_number);
  } catch (const std::exception& error) {
    failure = report_error(group, fmt::format("{} reports: {}", me, error.what()));
  }
  group.log().write(LogLevel::debug,
                    "the context has failed; " + group.flight_recorder().summary());
  group.watchdog().report(failure);
  return {std::make_exception_ptr(CommunicationError(failure.message)), is_user_abort};
}

}  // namespace roundel::detail
