#include "comm/transport/launcher.hpp"

#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "packaging/mpi_version.hpp"
#include "roundel/launch.hpp"

namespace roundel {
namespace {

using Names = std::initializer_list<const char*>;

const char* first_variable_of(Names names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return value;
  }
  return nullptr;
}

struct Ancestor {
  pid_t process = 0;
  bool is_daemon = false;
};

/// Finds the nearest ancestor that is mpirun or its daemon; scripts may stand in between. Names
/// must match whole, because a program may kill the process that this finds.
Ancestor find_launcher() {
  for (pid_t process = getppid(); process > 0;) {
    std::ifstream status("/proc/" + std::to_string(process) + "/status");
    pid_t parent = 0;
    for (std::string line; parent == 0 && std::getline(status, line);) {
      const auto is_named = [&](const char* name) { return line == std::string("Name:\t") + name; };
      const Names launchers{"mpirun",        "mpiexec", "mpirun.openmpi", "mpiexec.openmpi",
                            "mpiexec.hydra", "orterun", "prterun"};
      if (std::ranges::any_of(launchers, is_named)) return {process, false};
      if (is_named("orted") || is_named("prted")) return {process, true};
      if (line.starts_with("PPid:")) parent = std::stoi(line.substr(5));
    }
    process = parent;
  }
  return {};
}

/// Parses a value such as "16(x4)". A list means that the nodes differ, and does not say which
/// entry is this node's, so it gives 0.
int cores_in_allocation() {
  const char* counts = std::getenv("SLURM_JOB_CPUS_PER_NODE");
  return counts == nullptr || std::strchr(counts, ',') != nullptr ? 0 : std::atoi(counts);
}

/// Returns whether Open MPI has its component for Slurm's PMI-1 library, which `--with-pmi` builds.
/// The tool interface stays open, so that MPI_Init need not load the components again.
bool open_mpi_has_slurm_pmi1() {
  int level = 0;
  int index = 0;
  return MPI_T_init_thread(MPI_THREAD_MULTIPLE, &level) == MPI_SUCCESS &&
         MPI_T_cvar_get_index("pmix_s1_major_version", &index) == MPI_SUCCESS;
}

}  // namespace

int launcher_rank() {
  const char* rank =
      first_variable_of({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"});
  return rank == nullptr ? 0 : std::max(std::atoi(rank), 0);
}

int mpirun_process() {
  const Ancestor launcher = find_launcher();
  return launcher.is_daemon ? 0 : launcher.process;
}

CpuAllocation find_cpu_allocation() {
  const int allocated = cores_in_allocation();
  if (tasks_started_by_srun() > 0) return {Launcher::srun, allocated};
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return {};
  const pid_t launcher = find_launcher().process;
  if (launcher == 0) return {};
  const int cores = static_cast<int>(cores_of(launcher).size());
  return {Launcher::mpirun, allocated > 0 ? std::min(cores, allocated) : cores};
}

std::vector<int> cores_of(pid_t process) {
  std::array<cpu_set_t, 8> mask{};  // One set covers 1,024 processors.
  if (sched_getaffinity(process, sizeof mask, mask.data()) != 0) return {};
  std::vector<int> cores;
  for (int core = 0; core < static_cast<int>(sizeof mask) * 8; ++core) {
    if (CPU_ISSET_S(core, sizeof mask, mask.data())) cores.push_back(core);
  }
  return cores;
}

// Inside an allocation mpirun starts its daemons with srun, and the ranks inherit their variables.
int tasks_started_by_srun() {
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  const bool under_mpirun =
      first_variable_of({"OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"}) != nullptr;
  return tasks == nullptr || under_mpirun ? 0 : std::atoi(tasks);
}

// srun sets no variable for its PMI-1 library, so only MPI knows whether it will use that. Open
// MPI's flux component loads any PMI-1 library that it is pointed to.
bool may_connect_srun_tasks() {
  return first_variable_of({"PMIX_RANK", "PMI_RANK", "PMI_FD", "PALS_RANKID", "FLUX_JOB_ID"}) !=
             nullptr ||
         !name_of_loaded_mpi().starts_with("Open MPI") || open_mpi_has_slurm_pmi1();
}

}  // namespace roundel
