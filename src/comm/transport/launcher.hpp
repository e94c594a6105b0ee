// What started this process, as far as its environment and its ancestors show.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <tuple>
#include <vector>

namespace roundel {

enum class Launcher : std::uint8_t { none, mpirun, srun };

/// What the launcher had to share out among the ranks of this host.
struct Allowance {
  Launcher launcher = Launcher::none;
  int cores = 0;  ///< 0 if unknown.

  auto fields() { return std::tie(launcher, cores); }
};

Allowance find_allowance();

/// The affinity mask of a process, or for 0 of the calling thread; empty if it cannot be read.
std::vector<int> cores_of(pid_t process);

/// 0 unless srun itself started this process: not for a batch script, nor under mpirun.
int tasks_started_by_srun();
/// False only if MPI is known to have no way to find srun's other tasks. Call it before MPI_Init.
bool may_connect_srun_tasks();

}  // namespace roundel
