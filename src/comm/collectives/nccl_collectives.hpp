// The path on which one NCCL group holds all ranks. Nothing here waits for the GPU.
#pragma once

#include "comm/collectives/gpu_collectives.hpp"

namespace roundel {

class NcclCollectives final : public GpuCollectives {
 public:
  NcclCollectives(const Parts& parts, std::unique_ptr<DeviceGroup> group, GpuClaim claim)
      : GpuCollectives(parts, std::move(group), std::move(claim)) {}

  void allreduce(const Segments& tensors, const ReduceRule& rule) override;
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shares, std::byte* target,
                      const ReduceRule& rule) override;
  void broadcast(const Segments& tensors, int root) override;
  void exchange(const Parcels& parcels) override;
};

}  // namespace roundel
