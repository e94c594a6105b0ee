// Lays the environment's variables over a program's Options.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "roundel/options.hpp"

namespace roundel {

using Environment = std::map<std::string, std::string>;

/// What a time limit of zero becomes.
constexpr std::chrono::milliseconds no_limit = std::chrono::hours(24 * 365 * 100);

/// Faults are returned, not thrown: the ranks first share them, so that all fail together.
struct Settings {
  Options options;
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
  /// A process set's, taken from a context that has already announced them.
  bool inherited = false;
  /// Horovod's limit on a rank that is late for an operation. Unlike `timeout`, it ends no other
  /// wait.
  std::optional<std::chrono::milliseconds> stall_shutdown{};
  /// The user chose the value, so autotuning leaves it alone.
  bool fixes_fusion_threshold = false;
  bool fixes_algorithm = false;

  std::chrono::milliseconds late_rank_timeout() const {
    return stall_shutdown.value_or(options.timeout);
  }
  const char* late_rank_timeout_name() const {
    return stall_shutdown ? "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS" : "ROUNDEL_TIMEOUT";
  }
};

Environment process_environment();
Settings resolve_settings(const Options& given, const Environment& environment);

/// As their variables spell them.
std::string to_string(GpuPath path);
std::string to_string(Algorithm algorithm);

/// The settings that must be equal on all ranks, as text by variable name.
std::map<std::string, std::string> job_wide_settings(const Options& options);

}  // namespace roundel
