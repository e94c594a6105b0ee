// Finds out whether mpirun or srun started this process, from its environment and its ancestors.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <tuple>
#include <vector>

namespace roundel {

enum class Launcher : std::uint8_t { none, mpirun, srun };

/// The cores that the launcher had to divide among the ranks of this host.
struct CpuAllocation {
  Launcher launcher = Launcher::none;
  int cores = 0;  ///< It is 0 if unknown.

  auto fields() { return std::tie(launcher, cores); }
};

CpuAllocation find_cpu_allocation();

/// Returns the affinity mask of a process (0 means the calling thread), or nothing on failure.
std::vector<int> cores_of(pid_t process);

/// Returns 0 unless srun itself started this process, so also in a batch script or under mpirun.
int tasks_started_by_srun();
/// Returns false only if MPI is known to be unable to connect the tasks. Call it before MPI_Init.
bool may_connect_srun_tasks();

}  // namespace roundel
