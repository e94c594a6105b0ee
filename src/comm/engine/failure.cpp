#include "comm/engine/failure.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "comm/health/findings.hpp"
#include "comm/transport/alarm.hpp"

namespace roundel::detail {
namespace {

void log_answers(Job& job, std::uint64_t call) {
  job.log().write(LogLevel::error,
                  describe_answers(job.watch().roll_call().answers_to(call), job.topology().hosts));
}

Failure spread_silence(Job& job, const std::string& message, std::uint64_t call) {
  const std::vector<int> silent = job.watch().roll_call().silent_since(call);
  const Alarm alarm{message, find_lost_hosts(silent, job.topology().hosts)};
  job.log().write(LogLevel::error, message);
  log_answers(job, call);
  raise_alarm(job.ranks(), alarm, silent);
  return {message, /*found_here=*/true, alarm.lost_hosts};
}

Failure spread_error(Job& job, const std::string& message) {
  job.log().write(LogLevel::error, message);
  // The call goes first, since a rank answers nothing after the alarm.
  RollCall& roll_call = job.watch().roll_call();
  const std::uint64_t call = roll_call.call();
  raise_alarm(job.ranks(), {message, {}});
  try {
    // An idle rank hears of it at its next heartbeat.
    poll_for_at_most(job.heartbeat().value_or(Duration{0}) + std::chrono::milliseconds(500), [&] {
      job.watchdog().pulse();
      roll_call.serve();
      return roll_call.silent_since(call).empty();
    });
  } catch (const Error&) {
    // MPI may be what has failed. The answers so far will do.
  }
  if (!roll_call.is_left_to_another()) log_answers(job, call);
  return {message, /*found_here=*/true, {}};
}

}  // namespace

SpreadFailure spread_failure(Job& job, const std::exception_ptr& cause) noexcept {
  const std::string me = describe_ranks({job.rank()}, job.topology().hosts);
  Failure failure;
  bool is_abort = false;
  try {
    std::rethrow_exception(cause);
  } catch (const Alarm& alarm) {
    is_abort = alarm.is_abort;
    failure = {alarm.message, /*found_here=*/false, alarm.lost_hosts};
  } catch (const AbortRequested& abort) {
    failure.message = fmt::format("{} aborted: {}", me, escape_controls(abort.reason));
    is_abort = true;
    raise_alarm(job.ranks(), {failure.message, {}, is_abort});
    job.watchdog().stand_down();  // The program knows.
  } catch (const RanksAreSilent& error) {
    failure = spread_silence(job, fmt::format("{} reports: {}", me, error.what()), error.call);
  } catch (const std::exception& error) {
    failure = spread_error(job, fmt::format("{} reports: {}", me, error.what()));
  }
  job.log().write(LogLevel::debug, "the context has failed; " + job.activity().summary());
  job.watchdog().report(failure);
  return {std::make_exception_ptr(CommunicationError(failure.message)), is_abort};
}

}  // namespace roundel::detail
