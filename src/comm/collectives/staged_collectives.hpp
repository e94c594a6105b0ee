// Collectives that move device tensors between nodes through host memory and MPI.
//
// If each local group has a NCCL communicator, an allreduce is reduced inside the node first, so
// only reduced shards are staged. Otherwise, and for the other collectives, the host's collectives
// do the work. The calling thread waits for the GPU here, but the program's threads need not.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "comm/collectives/cross_node_pipeline.hpp"
#include "comm/collectives/gpu_collectives.hpp"
#include "comm/collectives/host_collectives.hpp"

namespace roundel {

class StagedCollectives final : public GpuCollectives {
 public:
  /// `local` is null on all ranks or on none. Without it, a `claim` lets MPI move device memory.
  StagedCollectives(const Parts& parts, std::unique_ptr<DeviceGroup> local, const GpuClaim& claim,
                    HostCollectives& host);

  void allreduce(const Segments& tensors, const ReduceRule& rule) override;
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shards, std::byte* target,
                      const ReduceRule& rule) override;
  void broadcast(const Segments& tensors, int root) override;
  void alltoallv(const Parcels& args) override;

 private:
  enum Copies : unsigned { download = 1, upload = 2 };
  using OnHost = std::function<void(std::span<std::byte>)>;

  void pipeline(const Segments& tensors, Range range, unsigned copies, const OnHost& on_host);
  void allreduce_hierarchical(const Segments& tensors, Range range, std::byte* data,
                              const ReduceRule& rule);
  void alltoallv_cuda_aware(const Parcels& args);

  HostCollectives& host_;
  bool cuda_aware_;
  std::size_t chunk_bytes_;
  std::optional<CrossNodePipeline> cross_;
  std::array<Allocation, 2> pinned_;
};

}  // namespace roundel
