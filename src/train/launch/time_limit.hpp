// When a job must have ended: by --time-limit or by the end of its Slurm allocation.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace roundel::train {

/// Reads 90, 90s, 30m, 4h, 2d, H:MM:SS or D-HH:MM:SS. Empty for anything else, and for no time.
std::optional<double> parse_seconds(const std::string& text);

struct Deadline {
  /// Somewhat before the limit, which leaves the launcher time to start and to end the job.
  std::chrono::steady_clock::time_point time;
  bool from_slurm = false;

  bool is_within(double seconds) const;
};

/// The earlier of the two, if there is any. `time_limit` counts from the start of the process.
/// Throws InputError.
std::optional<Deadline> find_deadline(std::optional<double> time_limit,
                                      const std::function<void(const std::string&)>& warn);

}  // namespace roundel::train
