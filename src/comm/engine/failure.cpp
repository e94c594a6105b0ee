// What the driving thread does when its process group fails: it says why, tells the other ranks,
// logs what each of them was doing, and tells the program. Only the rank that finds a fault logs
// it, so the first message of a job is the cause, and a large job does not repeat it.
#include <fmt/core.h>

#include "base/rank_graph.hpp"
#include "base/text.hpp"
#include "comm/engine/process_group.hpp"
#include "comm/health/liveness_probe.hpp"
#include "comm/transport/control_channel.hpp"

namespace roundel::detail {
namespace {

void log_replies(ProcessGroup& group) {
  group.log().write(
      LogLevel::error,
      describe_replies(group.monitor().liveness_probe().state().replies(), group.topology().hosts));
}

// Aborting NCCL, or ending the process in on_failure, can end the other ranks' kernels with wrong
// results. Only a notice tells them so, and a flood may reach them too late.
void send_notice(ProcessGroup& group, const AbortNotice& notice, NoticeOptions options = {}) {
  options.must_reach_all = group.gpu_collectives() != nullptr && group.gpu_path() != GpuPath::mpi;
  group.expect_notices_from(send_abort_notice(group.ranks(), notice, options));
}

/// Sends the notice, and serves the liveness probe until this rank's subtree has replied.
void send_notice_and_replies(ProcessGroup& group, const AbortNotice& notice) {
  LivenessProbe& liveness_probe = group.monitor().liveness_probe();
  AwakeClock clock;
  const auto serve = [&] {
    try {
      liveness_probe.serve();
    } catch (const Error&) {
      // MPI may have failed for one peer, which must not keep the notice from the others.
    }
  };
  send_notice(group, notice, {.meanwhile = serve});
  // An idle rank hears of it at its next heartbeat.
  const Duration limit = group.heartbeat().value_or(Duration{0}) + liveness_probe.gathering_time() +
                         2 * wait_check_period;
  // If several ranks have failed at once, the ping of a lower one may still be on its way.
  const Duration flood_time = wait_check_period * flood_hops(group.size());
  try {
    poll_for_at_most(limit - clock.elapsed(), [&] {
      group.watchdog().mark_progress();
      liveness_probe.serve();
      return liveness_probe.state().is_done() && clock.elapsed() >= flood_time;
    });
  } catch (const Error&) {
    // MPI itself may have failed, so the replies so far must do.
  }
}

Failure report_unresponsive(ProcessGroup& group, const std::string& message) {
  const protocol::Prober& probe = group.monitor().liveness_probe().state();
  AbortNotice notice{group.rank(), message};
  notice.unresponsive = probe.unresponsive();
  notice.lost_hosts = find_lost_hosts(notice.unresponsive.list(), group.topology().hosts);
  group.log().write(LogLevel::error, message);
  log_replies(group);
  send_notice(group, notice, {.others = probe.pinged_directly()});
  return {message, /*found_here=*/true, notice.lost_hosts};
}

Failure report_error(ProcessGroup& group, const std::string& message) {
  group.log().write(LogLevel::error, message);
  // The ping goes first, because after an abort notice a rank serves only a probe that it knows of.
  LivenessProbe& liveness_probe = group.monitor().liveness_probe();
  try {
    liveness_probe.serve();
  } catch (const Error&) {
    // MPI itself may have failed, but the notice may still get through.
  }
  if (!liveness_probe.other_rank_reports()) liveness_probe.ping();
  AbortNotice notice{group.rank(), message};
  notice.wants_replies = true;
  send_notice_and_replies(group, notice);
  if (liveness_probe.state().origin() == group.rank()) log_replies(group);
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
    notice.wants_replies ? send_notice_and_replies(group, notice) : send_notice(group, notice);
    is_user_abort = notice.is_user_abort;
    failure = {notice.message, /*found_here=*/false, notice.lost_hosts};
  } catch (const AbortRequested& abort) {
    failure.message = fmt::format("{} aborted: {}", me, escape_controls(abort.reason));
    is_user_abort = true;
    send_notice(group, {group.rank(), failure.message, {}, {}, is_user_abort});
    group.watchdog().disarm();  // The program asked for this, and needs no report.
  } catch (const PeerTimeout& error) {
    failure = report_unresponsive(group, fmt::format("{} reports: {}", me, error.what()));
  } catch (const std::exception& error) {
    failure = report_error(group, fmt::format("{} reports: {}", me, error.what()));
  }
  group.log().write(LogLevel::debug,
                    "the context has failed; " + group.flight_recorder().summary());
  group.watchdog().report(failure);
  return {std::make_exception_ptr(CommunicationError(failure.message)), is_user_abort};
}

}  // namespace roundel::detail
