// Start-up of the GPUs: the ranks agree on whether to use them, and on how device tensors travel.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/log.hpp"
#include "comm/collectives/gpu_collectives.hpp"
#include "comm/collectives/host_collectives.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/topology.hpp"
#include "roundel/options.hpp"

namespace roundel::detail {

struct GpuChoice {
  std::unique_ptr<Device> device;
  int ordinal = -1;
  std::string model;
  // These three are equal on all ranks.
  bool shared = false;
  bool mpi_takes_device_pointers = false;
  std::string why_no_nccl;
};

/// Collective. Returns nothing to use the host. A missing GPU that is required is a SettingError.
std::optional<GpuChoice> choose_gpu(const Communicator& ranks, const Topology& topology,
                                    const Options& options, const Log& log);

struct ConnectedGpus {
  GpuPath path;
  std::unique_ptr<GpuCollectives> collectives;
};

/// Collective. Tries each path that the options allow with real allreduces. Rank 0 logs why any
/// was passed over and which was taken; a forced path that fails is a SettingError. While another
/// context has NCCL on any of the GPUs, the path is mpi whatever the options say. The exception is
/// a process set that is given its parent's `launch_order`, which tries the parent's path first.
ConnectedGpus connect_gpus(const GpuChoice& gpu, const GpuCollectives::Parts& parts,
                           HostCollectives& host, const Topology& topology, const Options& options,
                           const Log& log, const std::shared_ptr<LaunchOrder>& launch_order);

}  // namespace roundel::detail
