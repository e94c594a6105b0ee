// The library's settings: a program's Options, overridden by ROUNDEL_* and HOROVOD_* variables.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "roundel/options.hpp"

namespace roundel {

using Environment = std::map<std::string, std::string>;

/// A time limit of zero is replaced with this.
constexpr std::chrono::milliseconds no_limit = std::chrono::hours(24 * 365 * 100);

/// Errors are collected instead of thrown, so that the ranks can exchange them and fail together.
struct Settings {
  Options options;
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
  /// The settings were copied from a parent context, which has logged their warnings already.
  bool inherited = false;
  /// This is Horovod's limit on a rank that is late for an operation. It ends no other wait.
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

/// These return the spelling that the variables accept.
std::string to_string(GpuPath path);
std::string to_string(Algorithm algorithm);

/// Returns the settings that must be equal on all ranks, as text by variable name.
std::map<std::string, std::string> job_wide_settings(const Options& options);

}  // namespace roundel
