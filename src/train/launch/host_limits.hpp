// What a rank may use of its host: the least of the hardware, its cgroups and its resource limits.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "roundel/context.hpp"

namespace roundel::train {

struct HostLimit {
  std::string name;  ///< For messages, such as "its cgroup allows".
  double amount;     ///< Bytes or cores.
  /// Tells apart the limits of one host. Ranks whose limits have one identity share the amount.
  std::uint64_t identity = 0;
  int ranks = 1;  ///< That share it.
};

struct HostLimits {
  std::vector<HostLimit> memory;
  std::vector<HostLimit> cores;  ///< Quotas of processor time.
};

/// Of this process alone. `root` is where /proc and /sys are.
HostLimits read_host_limits(const std::filesystem::path& root = "/");

/// The same, with the number of ranks that share each limit. Every rank must call this.
HostLimits share_host_limits(Context& context);

}  // namespace roundel::train
