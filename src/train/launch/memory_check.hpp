// Refuses a run that is certain not to fit in the host's memory, which the kernel would answer by
// killing some process.
#pragma once

#include <span>

#include "train/config/settings.hpp"
#include "train/launch/host_limits.hpp"

namespace roundel::train {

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
