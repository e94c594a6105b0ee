// Settles, at start-up and for good, how device tensors travel.
#pragma once

#include <memory>

#include "comm/collectives/gpu_collectives.hpp"
#include "comm/collectives/host_collectives.hpp"
#include "comm/engine/gpu_choice.hpp"

namespace roundel::detail {

struct ConnectedGpus {
  GpuPath path;
  std::unique_ptr<GpuCollectives> collectives;
};

/// Collective. Tries each path that the options allow with real allreduces. Rank 0 logs why any
/// was passed over and which was taken; a forced path that fails is a SettingError. While another
/// context has NCCL on any of the GPUs, the path is mpi whatever the options say.
ConnectedGpus connect_gpus(const GpuChoice& gpu, const GpuCollectives::Parts& parts,
                           HostCollectives& host, const Topology& topology, const Options& options,
                           const Log& log);

}  // namespace roundel::detail
