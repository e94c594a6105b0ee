// The paths on which device tensors cross between nodes through host memory and MPI.
//
// With a NCCL group for each neighbourhood, an allreduce is reduced inside the node first, so only
// reduced shares are staged. With none, and for the other collectives, the host's collectives do
// the work. The driving thread waits for the GPU here; the program's threads need not.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "comm/collectives/gpu_collectives.hpp"
#include "comm/collectives/host_collectives.hpp"
#include "comm/collectives/lane_pipeline.hpp"

namespace roundel {

class StagedCollectives final : public GpuCollectives {
 public:
  /// `neighbours` is null on all ranks or on none. Without it, a `claim` lets MPI move device
  /// memory.
  StagedCollectives(const Parts& parts, std::unique_ptr<DeviceGroup> neighbours,
                    const GpuClaim& claim, HostCollectives& host);

  void allreduce(const Segments& tensors, const ReduceRule& rule) override;
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shares, std::byte* target,
                      const ReduceRule& rule) override;
  void broadcast(const Segments& tensors, int root) override;
  void exchange(const Parcels& parcels) override;

 private:
  enum Copies : unsigned { download = 1, upload = 2 };
  using OnHost = std::function<void(std::span<std::byte>)>;

  void pipeline(const Segments& tensors, Range range, unsigned copies, const OnHost& on_host);
  void allreduce_in_two_levels(const Segments& tensors, Range range, std::byte* data,
                               const ReduceRule& rule);
  void exchange_device_memory(const Parcels& parcels);

  HostCollectives& host_;
  bool cuda_aware_;
  std::size_t chunk_bytes_;
  std::optional<LanePipeline> lane_;
  std::array<Allocation, 2> pinned_;
};

}  // namespace roundel
