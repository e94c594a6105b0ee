// Calls that need no Context: starting MPI without the risk of a silent hang, and finding out what
// hardware and settings a process was given.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "roundel/export.hpp"
#include "roundel/options.hpp"

namespace roundel {

/// Calls MPI_Init_thread at MPI_THREAD_MULTIPLE, under a CallDeadline. The program finalises MPI.
/// Throws SettingError if srun started this process as one of several that cannot find each other.
///
/// Every rank of the program calls it, because it then makes the first contact between the hosts.
/// If they cannot reach each other it throws CommunicationError, and MPI must not be finalised.
ROUNDEL_API void start_mpi(const Options& options = {});

/// Watches the program's own blocking calls while it exists. It warns after `stall_warning` (10 s
/// at least), and after `timeout` logs an error and calls `on_failure`; it cannot interrupt the
/// call. The environment overrides the options, as it does for a Context.
class ROUNDEL_API CallDeadline {
 public:
  /// `purpose` ends a sentence that begins "waited 60 s", such as "for the data to be mounted".
  explicit CallDeadline(std::string purpose, const Options& options = {});
  CallDeadline(const CallDeadline&) = delete;
  CallDeadline& operator=(const CallDeadline&) = delete;
  ~CallDeadline();

 private:
  class Timer;
  std::unique_ptr<Timer> timer_;
};

/// The rank that the launcher gave this process, which is known before MPI starts; 0 without one.
ROUNDEL_API int launcher_rank();
/// The id of the mpirun that started this process, or 0 if there is none on this host.
ROUNDEL_API int mpirun_process();

struct SystemInfo {
  struct Gpu {
    std::string uuid;  ///< Every process sees the same id for one GPU, unlike its ordinal.
    std::string model;
  };

  std::string host;
  std::string version;  ///< Roundel's version.
  std::string mpi_version;
  std::string nccl_version;  ///< Empty in a build without NCCL.
  std::vector<int> cores;    ///< The calling thread's affinity mask.
  std::vector<Gpu> gpus;     ///< Indexed by CUDA ordinal.
  std::string why_no_gpu;
  /// The values in force of the settings that ranks should agree on, by variable.
  std::map<std::string, std::string> settings;
  /// Variables with a bad value or an unknown name.
  std::vector<std::string> setting_faults;
};

/// Describes this process's host, cores, GPUs and settings, without other ranks or GPU memory.
ROUNDEL_API SystemInfo system_info(const Options& options = {});

struct BuildInfo {
  bool has_cuda = false;
  int nccl_version = 0;  ///< NCCL_VERSION_CODE, or 0 in a build without NCCL.
};

/// Says what the library was built with. It starts neither MPI nor CUDA.
ROUNDEL_API BuildInfo build_info();

// The names in release 0.1.0.
using Surroundings = SystemInfo;
ROUNDEL_API SystemInfo look_around(const Options& options = {});

}  // namespace roundel
