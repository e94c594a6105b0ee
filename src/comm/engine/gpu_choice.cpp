#include "comm/engine/gpu_choice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/transport/mpi_session.hpp"
#include "runtime/gpu.hpp"

namespace roundel::detail {
namespace {

struct Offer {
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
int place_on_node(const Communicator& ranks, const Topology& topology) {
  int world_size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &world_size);
  if (ranks.size() == world_size) return topology.local_rank;
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (const char* value = std::getenv(name)) return std::max(0, std::atoi(value));
  }
  return topology.local_rank;
}

Offer make_offer(const Options& options, int place) {
  const GpuInventory inventory = find_gpus();
  Offer offer;
  offer.problem = inventory.why_none;
  offer.visible = inventory.count;
  if (inventory.count == 0) return offer;
  if (options.gpu < -1 || options.gpu >= inventory.count) {
    offer.problem =
        fmt::format("Options::gpu is {}, but {} are visible", options.gpu, inventory.count);
    return offer;
  }
  offer.ordinal = options.gpu >= 0 ? options.gpu : place % inventory.count;
  try {
    const GpuIdentity identity = identify_gpu(offer.ordinal);
    offer.uuid = identity.uuid;
    offer.model = identity.model;
    offer.nccl_version = device_group_version();
  } catch (const Error& error) {
    offer.problem = error.what();
  }
  offer.mpi_takes_device_pointers = options.cuda_aware_mpi && MpiSession::takes_device_pointers();
  return offer;
}

std::string find_sharing(const std::vector<Offer>& offers, const std::vector<std::string>& hosts) {
  std::map<std::string, std::vector<int>> users;
  for (std::size_t rank = 0; rank < offers.size(); ++rank) {
    users[offers[rank].uuid].push_back(static_cast<int>(rank));
  }
  for (const Offer& offer : offers) {
    if (users[offer.uuid].size() == 1) continue;
    return fmt::format(
        "{} would share one GPU ({} visible). Start one rank for each GPU, or set "
        "ROUNDEL_SHARE_GPUS=true",
        describe_ranks(users[offer.uuid], hosts), offer.visible);
  }
  return {};
}

std::string find_nccl_problem(const std::vector<Offer>& offers,
                              const std::vector<std::string>& hosts) {
  std::vector<std::string> versions;
  versions.reserve(offers.size());
  for (const Offer& offer : offers) {
    versions.push_back(offer.nccl_version.empty() ? "none" : offer.nccl_version);
  }
  if (const std::string differences = describe_differences(versions, hosts); !differences.empty()) {
    return "NCCL's version is " + differences;
  }
  return offers[0].nccl_version.empty() ? "this build of Roundel has no NCCL" : "";
}

void hint_at_binding(const std::vector<Offer>& offers, const Topology& topology, const Log& log) {
  for (const std::vector<int>& node : topology.nodes) {
    if (node.size() == 1 || offers[node[0]].visible > 1) continue;
    return log.write(LogLevel::info,
                     "each rank sees only its own GPU, as device 0. NCCL may then be unable to use "
                     "the links between GPUs; under Slurm prefer --gpus-per-node or "
                     "--gpu-bind=none.");
  }
}

}  // namespace

std::optional<GpuChoice> choose_gpu(const Communicator& ranks, const Topology& topology,
                                    const Options& options, const Log& log) {
  if (options.device == DeviceChoice::cpu) return std::nullopt;
  const bool speaks = ranks.rank() == 0;
  const auto do_without = [&](const std::string& problem, LogLevel level) {
    if (options.device == DeviceChoice::cuda) throw SettingError("cannot use CUDA: " + problem);
    if (speaks) log.write(level, "using the CPU: " + problem);
    return std::nullopt;
  };

  std::vector<Offer> offers;
  std::vector<std::string> problems;
  for (const std::string& bytes :
       ranks.allgather(wire::encode(make_offer(options, place_on_node(ranks, topology))))) {
    problems.push_back(offers.emplace_back(wire::decode<Offer>(bytes)).problem);
  }
  if (const std::string problem = describe_first_problem(problems, topology.hosts);
      !problem.empty()) {
    const bool some_are_wasted = std::any_of(offers.begin(), offers.end(),
                                             [](const Offer& offer) { return offer.visible > 0; });
    return do_without(problem, some_are_wasted ? LogLevel::warning : LogLevel::info);
  }
  const std::string sharing = find_sharing(offers, topology.hosts);
  if (!sharing.empty() && !options.share_gpus) return do_without(sharing, LogLevel::warning);

  GpuChoice choice;
  choice.ordinal = offers[ranks.rank()].ordinal;
  choice.model = offers[ranks.rank()].model;
  choice.shared = !sharing.empty();
  choice.why_no_nccl = find_nccl_problem(offers, topology.hosts);
  choice.mpi_takes_device_pointers = std::all_of(
      offers.begin(), offers.end(), [](const Offer& o) { return o.mpi_takes_device_pointers; });
  std::string failure;
  try {
    choice.device = open_gpu(choice.ordinal);
  } catch (const Error& error) {
    failure = error.what();
  }
  failure = describe_first_problem(ranks.allgather(failure), topology.hosts);
  if (!failure.empty()) return do_without(failure, LogLevel::warning);
  if (speaks && !choice.shared) hint_at_binding(offers, topology, log);
  return choice;
}

}  // namespace roundel::detail
