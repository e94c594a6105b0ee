// The time limits that follow from the options, and which ranks report when one is reached, so that
// thousands do not all say the same thing.
#pragma once

#include <algorithm>
#include <bit>
#include <exception>
#include <string>

#include "base/clock.hpp"
#include "base/log.hpp"
#include "roundel/options.hpp"

namespace roundel {

/// Returns how long a rank holds back an error that others may find too. The first report ends the
/// job, so usually there is only one.
inline Duration report_delay(int rank) {
  const auto place = static_cast<int>(std::bit_width(static_cast<unsigned>(rank)));
  return std::chrono::milliseconds(250) * std::min(place, 8);
}

/// Returns whether this rank logs a warning that all would give. Rank 0 may be the absent one, so
/// the powers of two do too.
inline bool logs_common_warnings(int rank) {
  return std::popcount(static_cast<unsigned>(rank)) <= 1;
}

/// Start-up takes seconds even when all is well, so a short `stall_warning` does not apply to it.
inline Duration startup_warning_time(const Options& options) {
  return std::max<Duration>(options.stall_warning, std::chrono::seconds(10));
}

/// A wait that may be the first connection between hosts is reported sooner, as it may never end.
inline Duration connection_warning_time(const Options& options) {
  return std::max<Duration>(options.stall_warning / 2, std::chrono::seconds(10));
}

/// This ends every message about such a wait.
constexpr const char* connection_advice =
    "Open MPI cannot connect hosts that have an address in common, as docker0's often is, or that "
    "have a firewall between them. Name the interface that joins the hosts: mpirun --mca "
    "btl_tcp_if_include NAME, or OMPI_MCA_btl_tcp_if_include=NAME for srun";

/// A busy machine can keep a healthy thread from running for longer than a very short limit.
constexpr Duration min_stuck_time = std::chrono::seconds(2);

/// Returns the limit on a call that waits for no other rank's program.
inline Duration call_timeout(const Options& options) {
  return std::max<Duration>(std::min(options.dead_after, options.timeout), min_stuck_time);
}

/// Returns the name of the variable that sets call_timeout().
inline const char* call_timeout_name(const Options& options) {
  return options.timeout < options.dead_after ? "ROUNDEL_TIMEOUT" : "ROUNDEL_DEAD_AFTER";
}

/// Calls Options::on_failure. The library's threads have nobody to pass an exception to, so one is
/// only logged.
inline void call_failure_handler(const Options& options, const Failure& failure, const Log& log) {
  if (!options.on_failure) return;
  try {
    options.on_failure(failure);
  } catch (const std::exception& error) {
    log.write(LogLevel::error, std::string("Options::on_failure threw: ") + error.what());
  }
}

}  // namespace roundel
