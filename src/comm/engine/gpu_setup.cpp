#include "comm/engine/gpu_setup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <utility>

#include "base/text.hpp"
#include "comm/protocol/bucket_plan.hpp"
#include "comm/settings/settings.hpp"
#include "comm/transport/mpi_session.hpp"
#include "roundel/errors.hpp"
#include "runtime/gpu.hpp"
#include "runtime/nccl_communicator.hpp"

namespace roundel::detail {
namespace {

/// What each rank tells the others about the GPU that it would use.
struct RankGpuInfo {
  std::string problem;
  int visible = 0;
  int ordinal = -1;
  std::string uuid;
  std::string model;
  std::string nccl_version;
  bool mpi_takes_device_pointers = false;

  auto fields() {
    return std::tie(problem, visible, ordinal, uuid, model, nccl_version,
                    mpi_takes_device_pointers);
  }
};

/// A context on part of the world must not count from 0, or each part would take the first GPUs.
int index_on_node(const Communicator& ranks, const Topology& topology) {
  if (ranks.size() == mpi_world_size()) return topology.local_rank;
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (const char* value = std::getenv(name)) return std::max(0, std::atoi(value));
  }
  return topology.local_rank;
}

RankGpuInfo query_rank_gpu(const Options& options, int local_index) {
  const GpuInventory inventory = find_gpus();
  RankGpuInfo info;
  info.problem = inventory.why_none;
  info.visible = inventory.count;
  if (inventory.count == 0) return info;
  if (options.gpu < -1 || options.gpu >= inventory.count) {
    info.problem =
        fmt::format("Options::gpu is {}, but {} are visible", options.gpu, inventory.count);
    return info;
  }
  info.ordinal = options.gpu >= 0 ? options.gpu : local_index % inventory.count;
  try {
    const GpuIdentity identity = identify_gpu(info.ordinal);
    info.uuid = identity.uuid;
    info.model = identity.model;
    info.nccl_version = loaded_nccl_version();
  } catch (const Error& error) {
    info.problem = error.what();
  }
  info.mpi_takes_device_pointers = options.cuda_aware_mpi && MpiSession::takes_device_pointers();
  return info;
}

std::string describe_shared_gpu(const std::vector<RankGpuInfo>& infos,
                                const std::vector<std::string>& hosts) {
  std::map<std::string, std::vector<int>> users;
  for (std::size_t rank = 0; rank < infos.size(); ++rank) {
    users[infos[rank].uuid].push_back(static_cast<int>(rank));
  }
  for (const RankGpuInfo& info : infos) {
    if (users[info.uuid].size() == 1) continue;
    return fmt::format(
        "{} would share one GPU ({} visible). Start one rank for each GPU, or set "
        "ROUNDEL_SHARE_GPUS=true",
        describe_ranks(users[info.uuid], hosts), info.visible);
  }
  return {};
}

std::string find_nccl_problem(const std::vector<RankGpuInfo>& infos,
                              const std::vector<std::string>& hosts) {
  const auto versions = map_each(infos, [](const RankGpuInfo& info) {
    return info.nccl_version.empty() ? "none" : info.nccl_version;
  });
  if (const std::string differences = describe_differences(versions, hosts); !differences.empty()) {
    return "NCCL's version is " + differences;
  }
  return infos[0].nccl_version.empty() ? "this build of Roundel has no NCCL" : "";
}

void hint_at_binding(const std::vector<RankGpuInfo>& infos, const Topology& topology,
                     const Log& log) {
  for (const std::vector<int>& node : topology.nodes) {
    if (node.size() == 1 || infos[node[0]].visible > 1) continue;
    return log.write(LogLevel::info,
                     "each rank sees only its own GPU, as device 0. NCCL may then be unable to use "
                     "the links between GPUs; under Slurm prefer --gpus-per-node or "
                     "--gpu-bind=none.");
  }
}

/// Starts and tests a NCCL communicator, in steps that all ranks take together. A rank whose NCCL
/// fails cannot say so through NCCL, so the ranks keep comparing their state while they poll.
class NcclProbe {
 public:
  NcclProbe(const GpuCollectives::Parts& parts, Duration limit) : parts_(parts), limit_(limit) {}

  /// Returns a working communicator on all ranks, or null on all.
  std::unique_ptr<NcclCommunicator> run(const Communicator& members, int ordinal,
                                        bool deterministic) {
    Device& device = parts_.device;
    std::string id;
    const std::size_t bucket_bytes = GpuCollectives::bucket_bytes(parts_.fusion_threshold);
    Allocation zeros;  // Its reuse waits for the stream, so NCCL must be aborted first.
    std::unique_ptr<NcclCommunicator> nccl;
    EventPointer finished;
    const auto is_queued = [&] { return nccl->poll_async_error(); };
    const auto prepare = [&] {
      zeros = device.allocate_scratch(bucket_bytes);
      device.fill(zeros.get(), bucket_bytes, 0, device.stream());
      if (members.rank() == 0) id = new_nccl_id(deterministic);
    };
    if (!step(prepare, [] { return true; })) return nullptr;
    id = members.broadcast(id);
    // NCCL chooses an algorithm by size and connects it at its first use, so only real operations
    // of each size show that the network works.
    const auto can_allreduce = [&](std::size_t bytes) {
      const std::size_t count = bytes / sizeof(float);
      return step([&] { nccl->allreduce(zeros.get(), count, DataType::float32, Reduction::sum); },
                  is_queued);
    };
    const bool works =
        step(
            [&] {
              nccl = open_nccl_communicator(id, members.rank(), members.size(), ordinal, device);
            },
            is_queued) &&
        can_allreduce(sizeof(float)) && can_allreduce(protocol::front_bucket_bytes) &&
        can_allreduce(bucket_bytes) &&
        step([&] { finished = device.record_event(device.stream()); },
             [&] { return is_queued() && finished->query(); });
    if (works) return nccl;
    if (nccl && !nccl->abort()) throw CommunicationError("NCCL failed and could not be aborted");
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
      const bool finished = poll_briefly(parts_.wait_policy, [&] { return attempt(done); });
      if (!finished && clock.elapsed() > limit_) {
        failure_ = "NCCL did not connect within " + describe_duration(limit_);
      }
      if (!parts_.hierarchy.on_all_ranks(failure_.empty())) return false;
      if (parts_.hierarchy.on_all_ranks(finished)) return true;
    }
  }

  const GpuCollectives::Parts& parts_;
  Duration limit_;
  std::string failure_;
};

std::vector<GpuPath> candidates(const GpuChoice& gpu, const CommHierarchy& hierarchy,
                                GpuPath wanted) {
  if (wanted != GpuPath::automatic) return {wanted};
  if (gpu.shared) return {GpuPath::mpi};
  const bool has_two_levels =
      hierarchy.cross_size() > 1 && hierarchy.cross_size() < hierarchy.global().size();
  if (has_two_levels && gpu.why_no_nccl.empty()) {
    return {GpuPath::nccl, GpuPath::nccl_and_mpi, GpuPath::mpi};
  }
  return {GpuPath::nccl, GpuPath::mpi};
}

/// Returns a claim on all ranks, or null on all.
GpuClaim claim_on_all_ranks(const GpuChoice& gpu, CommHierarchy& hierarchy, GpuUser user) {
  GpuClaim claim = claim_gpu(gpu.ordinal, user);
  return hierarchy.on_all_ranks(claim != nullptr) ? claim : nullptr;
}

const char* describe(GpuPath path, bool cuda_aware) {
  if (path == GpuPath::nccl) return "NCCL between all ranks";
  if (path == GpuPath::nccl_and_mpi) return "NCCL inside nodes, MPI between them";
  return cuda_aware ? "pinned host memory and CUDA-aware MPI" : "pinned host memory and MPI";
}

}  // namespace

std::optional<GpuChoice> choose_gpu(const Communicator& ranks, const Topology& topology,
                                    const Options& options, const Log& log) {
  if (options.device == DeviceChoice::cpu) return std::nullopt;
  const bool is_root = ranks.rank() == 0;
  const auto fall_back_to_cpu = [&](const std::string& problem, LogLevel level) {
    if (options.device == DeviceChoice::cuda) throw SettingError("cannot use CUDA: " + problem);
    if (is_root) log.write(level, "using the CPU: " + problem);
    return std::nullopt;
  };

  const auto infos =
      ranks.allgather_object(query_rank_gpu(options, index_on_node(ranks, topology)));
  const auto problems = map_each(infos, [](const RankGpuInfo& info) { return info.problem; });
  if (const std::string problem = describe_first_problem(problems, topology.hosts);
      !problem.empty()) {
    const bool some_gpus_idle = std::any_of(
        infos.begin(), infos.end(), [](const RankGpuInfo& info) { return info.visible > 0; });
    return fall_back_to_cpu(problem, some_gpus_idle ? LogLevel::warning : LogLevel::info);
  }
  const std::string sharing = describe_shared_gpu(infos, topology.hosts);
  if (!sharing.empty() && !options.share_gpus) return fall_back_to_cpu(sharing, LogLevel::warning);

  GpuChoice choice;
  choice.ordinal = infos[ranks.rank()].ordinal;
  choice.model = infos[ranks.rank()].model;
  choice.shared = !sharing.empty();
  choice.why_no_nccl = find_nccl_problem(infos, topology.hosts);
  choice.mpi_takes_device_pointers =
      std::ranges::all_of(infos, &RankGpuInfo::mpi_takes_device_pointers);
  std::string failure;
  try {
    choice.device = open_gpu(choice.ordinal);
  } catch (const Error& error) {
    failure = error.what();
  }
  failure = ranks.allgather_groups(failure).describe_first_problem(topology.hosts);
  if (!failure.empty()) return fall_back_to_cpu(failure, LogLevel::warning);
  if (is_root && !choice.shared) hint_at_binding(infos, topology, log);
  return choice;
}

ConnectedGpus connect_gpus(const GpuChoice& gpu, const GpuCollectives::Parts& parts,
                           HostCollectives& host, const Topology& topology, const Options& options,
                           const Log& log, const std::shared_ptr<LaunchOrder>& launch_order) {
  const Communicator& ranks = parts.hierarchy.global();
  const Duration limit = std::min<Duration>(options.timeout, std::chrono::minutes(5));
  std::string failure;
  std::vector<GpuPath> paths = candidates(gpu, parts.hierarchy, options.gpu_path);
  GpuClaim claim;
  std::optional<LaunchOrder::Member> member;
  if (launch_order) {
    member.emplace(launch_order, parts.device, parts.hierarchy, parts.wait_policy);
    paths.push_back(GpuPath::mpi);
  } else if (paths.front() != GpuPath::mpi && gpu.why_no_nccl.empty()) {
    claim = claim_on_all_ranks(gpu, parts.hierarchy, GpuUser::nccl);
    if (!claim) {
      paths = {GpuPath::mpi};
      failure =
          "another open context communicates through the same GPU, and NCCL could deadlock beside "
          "it";
    }
  }
  for (const GpuPath path : paths) {
    if (ranks.rank() == 0 && !failure.empty()) {
      log.write(LogLevel::warning, fmt::format("{}. Trying {} instead.", failure, to_string(path)));
    }
    std::unique_ptr<NcclCommunicator> nccl;
    if (path != GpuPath::mpi) {
      std::string cause = gpu.why_no_nccl;
      if (cause.empty()) {
        NcclProbe probe(parts, limit);
        const auto connect = [&] {
          nccl = probe.run(path == GpuPath::nccl ? ranks : parts.hierarchy.local().members(),
                           gpu.ordinal, !options.nondeterministic);
        };
        member ? member->in_turn(connect) : connect();
        cause = ranks.allgather_groups(probe.failure()).describe_first_problem(topology.hosts);
      }
      failure = fmt::format("the GPU path {} does not work: {}", to_string(path), cause);
      if (!nccl) continue;
    }

    if (path == GpuPath::mpi) {
      claim.reset();
      if (gpu.mpi_takes_device_pointers) {
        claim = claim_on_all_ranks(gpu, parts.hierarchy, GpuUser::cuda_aware_mpi);
      }
    }
    if (ranks.rank() == 0) {
      log.write(LogLevel::info, fmt::format("using {} ({}); GPU path {}: {}", gpu.model,
                                            gpu.shared ? "shared by ranks" : "one for each rank",
                                            to_string(path), describe(path, claim != nullptr)));
    }
    auto collectives = path == GpuPath::nccl
                           ? make_nccl_collectives(parts, std::move(nccl), claim)
                           : make_staged_collectives(parts, std::move(nccl), claim, host);
    if (member && path != GpuPath::mpi) collectives->follow(std::move(*member));
    return {path, std::move(collectives)};
  }
  throw SettingError(failure + ". ROUNDEL_GPU_PATH forces it; unset that to allow another.");
}

}  // namespace roundel::detail
