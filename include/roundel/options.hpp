// Settings of a Context. Most have a ROUNDEL_* variable, which overrides the value given here so
// that a job can be tuned without a rebuild. See docs/settings.md.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace roundel {

enum class LogLevel : std::uint8_t { trace, debug, info, warning, error, off };

enum class DeviceChoice : std::uint8_t {
  cpu,        ///< Host tensors only; CUDA is never touched.
  automatic,  ///< A GPU if every rank can have one, and otherwise the host. The log says which.
  cuda,       ///< A GPU, or a SettingError on every rank that says why not.
};

/// How device tensors travel.
enum class GpuPath : std::uint8_t {
  automatic,     ///< The first of the following that works at start-up.
  nccl,          ///< NCCL between all ranks.
  nccl_and_mpi,  ///< NCCL inside a node, MPI between nodes.
  mpi,           ///< No NCCL: through pinned host memory.
};

/// How the nodes' partial sums are combined wherever they travel by MPI.
enum class Algorithm : std::uint8_t {
  direct,  ///< Roundel's own exchange, which adds the nodes in one fixed tree.
  mpi,     ///< MPI's allreduce. Its rounding depends on how tensors are fused.
};

/// Describes the failure of a context to Options::on_failure.
struct Failure {
  std::string message;
  /// This rank found the fault and has logged it. Otherwise another rank has told this one.
  bool found_here = false;
  /// Hosts on which no rank answers any more; at least the first eight.
  std::vector<std::string> lost_hosts;
};

struct Options {
  /// Largest fused buffer or gradient bucket, in bytes; 0 turns fusion off. Equal on all ranks.
  std::size_t fusion_threshold = std::size_t{32} << 20;
  /// A straggler, which is a live rank that is this late for an operation, gets one warning.
  std::chrono::milliseconds stall_warning = std::chrono::seconds(60);
  /// The job fails if a straggler, or start-up, takes this long.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
  /// The job fails if a rank has not answered for this long.
  std::chrono::milliseconds dead_after = std::chrono::seconds(30);
  LogLevel log_level = LogLevel::info;
  /// False sends everything through MPI, inside a node too. Equal on all ranks.
  bool shared_memory = true;
  /// Replaces the host's name. Ranks with different names count as being on different nodes.
  std::string host_name;

  /// This must be equal on all ranks. Like `gpu` it has no variable, as the program depends on it.
  DeviceChoice device = DeviceChoice::cpu;
  /// The CUDA ordinal to use; -1 takes it from the local rank.
  int gpu = -1;
  /// This and the next must be equal on all ranks.
  GpuPath gpu_path = GpuPath::automatic;
  /// Lets several ranks use one GPU.
  bool share_gpus = false;
  /// False keeps device pointers from MPI even if it reports that it can take them.
  bool cuda_aware_mpi = true;

  /// False turns off heartbeats and the watchdog, and a dead rank then looks like a late one.
  /// Equal on all ranks.
  bool heartbeats = true;
  /// Called once if the context fails other than by this rank's own abort, whatever the program is
  /// doing, and even if the engine is stuck inside MPI or NCCL. It runs on any thread, and of the
  /// context may call only the const methods. To end the process use std::_Exit or MPI_Abort.
  /// docs/troubleshooting.md says which blocked calls throw when the engine is stuck.
  std::function<void(const Failure&)> on_failure;

  /// The file for a Chrome trace of all ranks, or empty. Only rank 0's file and limit count.
  std::string timeline;
  /// The most bytes that the file may have.
  std::size_t timeline_limit = std::size_t{64} << 20;

  /// This and the next must be equal on all ranks.
  Algorithm algorithm = Algorithm::direct;
  /// Each Gradients times its first steps with several fusion thresholds and algorithms, keeps the
  /// quickest, and logs them. A threshold that a variable sets is kept, and not tuned.
  bool autotune = false;
  /// Lets NCCL use algorithms, such as NVLS, whose sums do not repeat bit for bit. Equal on all
  /// ranks.
  bool nondeterministic = false;
};

}  // namespace roundel
