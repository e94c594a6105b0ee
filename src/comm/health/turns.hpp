// When a rank speaks up, so that thousands do not all say the same thing, or say it too soon.
#pragma once

#include <algorithm>
#include <bit>

#include "base/clock.hpp"
#include "roundel/options.hpp"

namespace roundel {

/// How long a rank holds back an error that others find too. The first to speak ends the job.
inline Duration turn_to_speak(int rank) {
  const auto place = static_cast<int>(std::bit_width(static_cast<unsigned>(rank)));
  return std::chrono::milliseconds(250) * std::min(place, 8);
}

/// Whether a rank gives a warning that others would give too. Rank 0 may be the one that is absent.
inline bool speaks_for_many(int rank) { return std::popcount(static_cast<unsigned>(rank)) <= 1; }

/// Starting takes seconds at the best of times, so a short `stall_warning` does not apply to it.
inline Duration start_up_warning(const Options& options) {
  return std::max<Duration>(options.stall_warning, std::chrono::seconds(10));
}

/// A wait that may be the first contact between hosts is named sooner, as it may never end.
inline Duration first_contact_warning(const Options& options) {
  return std::max<Duration>(options.stall_warning / 2, std::chrono::seconds(10));
}

/// A busy machine can keep a healthy thread from running for longer than a very short limit.
constexpr Duration shortest_stuck_time = std::chrono::seconds(2);

/// The limit on a call that waits for no rank's program, and the variable that sets it.
inline Duration longest_call(const Options& options) {
  return std::max<Duration>(std::min(options.dead_after, options.timeout), shortest_stuck_time);
}
inline const char* longest_call_name(const Options& options) {
  return options.timeout < options.dead_after ? "ROUNDEL_TIMEOUT" : "ROUNDEL_DEAD_AFTER";
}

}  // namespace roundel
