#include "comm/engine/gpu_path.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/settings.hpp"
#include "base/text.hpp"
#include "comm/collectives/nccl_collectives.hpp"
#include "comm/collectives/staged_collectives.hpp"
#include "comm/protocol/bucket_plan.hpp"
#include "roundel/errors.hpp"

namespace roundel::detail {
namespace {

/// Starts a NCCL group in steps that all ranks of the job take together. A rank whose NCCL fails
/// cannot tell its peers through NCCL, so they keep meeting while they poll.
class GroupTrial {
 public:
  GroupTrial(const GpuCollectives::Parts& parts, Duration limit) : parts_(parts), limit_(limit) {}

  /// Null on all ranks or on none.
  std::unique_ptr<DeviceGroup> run(const Communicator& members, int ordinal, bool deterministic) {
    Device& device = parts_.device;
    std::string id;
    const std::size_t bucket_bytes = GpuCollectives::bucket_bytes(parts_.fusion_threshold);
    Allocation zeros;  // Its reuse waits for the stream, so the group must be aborted first.
    std::unique_ptr<DeviceGroup> group;
    EventPointer finished;
    const auto settled = [&] { return group->settled(); };
    const auto prepare = [&] {
      zeros = device.allocate_scratch(bucket_bytes);
      device.fill(zeros.get(), bucket_bytes, 0, device.stream());
      if (members.rank() == 0) id = new_device_group_id(deterministic);
    };
    if (!step(prepare, [] { return true; })) return nullptr;
    id = members.broadcast(id);
    // NCCL chooses an algorithm by size and connects it at its first use, so only real operations
    // of each size show that the network works.
    const auto carries = [&](std::size_t bytes) {
      const std::size_t count = bytes / sizeof(float);
      return step([&] { group->allreduce(zeros.get(), count, DataType::float32, Reduction::sum); },
                  settled);
    };
    const bool works =
        step(
            [&] { group = open_device_group(id, members.rank(), members.size(), ordinal, device); },
            settled) &&
        carries(sizeof(float)) && carries(protocol::front_bucket_bytes) && carries(bucket_bytes) &&
        step([&] { finished = device.mark(device.stream()); },
             [&] { return settled() && finished->reached(); });
    if (works) return group;
    if (group && !group->abort()) throw CommunicationError("NCCL failed and could not be aborted");
    return nullptr;
  }

  const std::string& failure() const { return failure_; }

 private:
  bool step(const std::function<void()>& start, const std::function<bool()>& done) {
    const auto attempt = [&](const std::function<bool()>& action) {
      try {
        return !failure_.empty() || action();
      } catch (const Error& error) {
        failure_ = error.what();
        return true;
      }
    };
    attempt([&] { return start(), true; });
    for (AwakeClock clock;;) {
      const bool finished = poll_briefly(parts_.supervisor, [&] { return attempt(done); });
      if (!finished && clock.elapsed() > limit_) {
        failure_ = "NCCL did not connect within " + describe_duration(limit_);
      }
      if (!parts_.fabric.on_all_ranks(failure_.empty())) return false;
      if (parts_.fabric.on_all_ranks(finished)) return true;
    }
  }

  const GpuCollectives::Parts& parts_;
  Duration limit_;
  std::string failure_;
};

std::vector<GpuPath> candidates(const GpuChoice& gpu, const Fabric& fabric, GpuPath wanted) {
  if (wanted != GpuPath::automatic) return {wanted};
  if (gpu.shared) return {GpuPath::mpi};
  const bool has_two_levels =
      fabric.neighbourhoods() > 1 && fabric.neighbourhoods() < fabric.job().size();
  if (has_two_levels && gpu.why_no_nccl.empty()) {
    return {GpuPath::nccl, GpuPath::nccl_and_mpi, GpuPath::mpi};
  }
  return {GpuPath::nccl, GpuPath::mpi};
}

/// Null on all ranks or on none.
GpuClaim claim_on_all_ranks(const GpuChoice& gpu, Fabric& fabric, GpuUser user) {
  GpuClaim claim = claim_gpu(gpu.ordinal, user);
  return fabric.on_all_ranks(claim != nullptr) ? claim : nullptr;
}

const char* describe(GpuPath path, bool cuda_aware) {
  if (path == GpuPath::nccl) return "NCCL between all ranks";
  if (path == GpuPath::nccl_and_mpi) return "NCCL inside nodes, MPI between them";
  return cuda_aware ? "pinned host memory and CUDA-aware MPI" : "pinned host memory and MPI";
}

}  // namespace

ConnectedGpus connect_gpus(const GpuChoice& gpu, const GpuCollectives::Parts& parts,
                           HostCollectives& host, const Topology& topology, const Options& options,
                           const Log& log) {
  const Communicator& job = parts.fabric.job();
  const Duration limit = std::min<Duration>(options.timeout, std::chrono::minutes(5));
  std::string failure;
  std::vector<GpuPath> paths = candidates(gpu, parts.fabric, options.gpu_path);
  GpuClaim claim;
  if (paths.front() != GpuPath::mpi && gpu.why_no_nccl.empty()) {
    claim = claim_on_all_ranks(gpu, parts.fabric, GpuUser::nccl);
    if (!claim) {
      paths = {GpuPath::mpi};
      failure =
          "another open context communicates through the same GPU, and NCCL could deadlock beside "
          "it";
    }
  }
  for (const GpuPath path : paths) {
    if (job.rank() == 0 && !failure.empty()) {
      log.write(LogLevel::warning, fmt::format("{}. Trying {} instead.", failure, to_string(path)));
    }
    std::unique_ptr<DeviceGroup> group;
    if (path != GpuPath::mpi) {
      std::string cause = gpu.why_no_nccl;
      if (cause.empty()) {
        GroupTrial trial(parts, limit);
        group = trial.run(path == GpuPath::nccl ? job : parts.fabric.neighbourhood().members(),
                          gpu.ordinal, !options.nondeterministic);
        cause = describe_first_problem(job.allgather(trial.failure()), topology.hosts);
      }
      failure = fmt::format("the GPU path {} does not work: {}", to_string(path), cause);
      if (!group) continue;
    }

    if (path == GpuPath::mpi) {
      claim.reset();
      if (gpu.mpi_takes_device_pointers) {
        claim = claim_on_all_ranks(gpu, parts.fabric, GpuUser::cuda_aware_mpi);
      }
    }
    if (job.rank() == 0) {
      log.write(LogLevel::info, fmt::format("using {} ({}); GPU path {}: {}", gpu.model,
                                            gpu.shared ? "shared by ranks" : "one for each rank",
                                            to_string(path), describe(path, claim != nullptr)));
    }
    if (path == GpuPath::nccl) {
      return {path, std::make_unique<NcclCollectives>(parts, std::move(group), claim)};
    }
    return {path, std::make_unique<StagedCollectives>(parts, std::move(group), claim, host)};
  }
  throw SettingError(failure + ". ROUNDEL_GPU_PATH forces it; unset that to allow another.");
}

}  // namespace roundel::detail
