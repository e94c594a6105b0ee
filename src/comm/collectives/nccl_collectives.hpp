// Collectives for a job in which one NCCL communicator holds all ranks. They only enqueue work on
// the stream, and never wait for the GPU.
#pragma once

#include "comm/collectives/gpu_collectives.hpp"

namespace roundel {

class NcclCollectives final : public GpuCollectives {
 public:
  NcclCollectives(const Parts& parts, std::unique_ptr<DeviceGroup> nccl, GpuClaim claim)
      : GpuCollectives(parts, std::move(nccl), std::move(claim)) {}

  void allreduce(const Segments& tensors, const ReduceRule& rule) override;
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shards, std::byte* target,
                      const ReduceRule& rule) override;
  void broadcast(const Segments& tensors, int root) override;
  void alltoallv(const Parcels& args) override;
};

}  // namespace roundel
