// Estimates the memory that a run needs. One that cannot fit is refused, since the kernel would
// kill some process, and the message says which ZeRO stage, --recompute or micro-batch would fit.
#pragma once

#include <cstdint>
#include <span>

#include "train/config/settings.hpp"
#include "train/launch/host_limits.hpp"

namespace roundel::train {

/// Which memory is checked. The host of a GPU holds only samples and the checkpoint's snapshot.
enum class MemoryOf : std::uint8_t { cpu, host_of_gpu, gpu };

struct MemoryUser {
  int ranks;  ///< In the whole job.
  MemoryOf memory;
  bool saves;  ///< Whether this rank writes the checkpoints.
};

/// Throws InputError if a lower bound on the need exceeds a limit.
void check_memory(const Settings& settings, const TaskData& task_data,
                  std::span<const HostLimit> limits, const MemoryUser& user);

}  // namespace roundel::train
