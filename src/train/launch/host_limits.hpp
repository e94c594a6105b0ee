// Finds the limits on what a rank may use of its host: the hardware, its cgroups and its ulimits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "roundel/context.hpp"

namespace roundel::train {

struct HostLimit {
  std::string name;  ///< Names the limit in messages, such as "ulimit -v allows".
  double amount;     ///< Bytes or cores.
  /// Tells apart the limits of one host. Ranks whose limits have one identity share the amount.
  std::uint64_t identity = 0;
  int ranks = 1;  ///< The number of ranks that share it.
};

struct HostLimits {
  std::vector<HostLimit> memory;
  std::vector<HostLimit> cores;  ///< Quotas of processor time.
};

/// Reads the limits of this process. `root` is where /proc and /sys are.
HostLimits read_host_limits(const std::filesystem::path& root = "/");

/// Reads the limits, and counts the ranks that share each. Every rank must call this.
HostLimits share_host_limits(Context& context);

}  // namespace roundel::train
