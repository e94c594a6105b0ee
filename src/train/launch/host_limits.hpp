// Finds the limits on what a rank may use of its host: the hardware, its cgroups and its ulimits.
// A run that cannot fit in that memory is refused, since the kernel would kill some process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <span>
#include "roundel/context.hpp"
#include "train/config/settings.hpp"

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

/// Lower bounds on the bytes of host memory that a run needs.
struct MemoryNeed {
  double model;       ///< Weights, gradients and the optimizer's moments, on each rank.
  double batches;     ///< Activations and prefetched samples, on each rank.
  double checkpoint;  ///< The snapshot, on rank 0.
};

MemoryNeed estimate_memory(const Settings& settings, const TaskData& task_data, int ranks,
                           bool on_gpu);

/// Throws InputError. `saves` says whether this rank writes the checkpoints.
void check_memory(const MemoryNeed& need, std::span<const HostLimit> limits,
                  const Settings& settings, bool saves);

}  // namespace roundel::train
