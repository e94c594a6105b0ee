// Collectives on host memory. This picks between the algorithms for one node and for several.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/log.hpp"
#include "comm/collectives/collectives.hpp"
#include "comm/collectives/hierarchical.hpp"
#include "comm/collectives/intra_node.hpp"
#include "comm/transport/hierarchy.hpp"
#include "runtime/host_device.hpp"

namespace roundel {

class HostCollectives final : public Collectives {
 public:
  HostCollectives(CommHierarchy& hierarchy, const Log& log);

  Device& device() override { return host_; }
  BucketMemory allocate_buckets(std::size_t bytes) override;
  std::span<std::byte> fusion_buffer() override;
  Allocation scratch(std::size_t bytes) override;

  bool reduces_directly(const ReduceRule&, std::size_t) const override { return true; }
  void allreduce(const Segments& tensors, const ReduceRule& rule) override;
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shards, std::byte* target,
                      const ReduceRule& rule) override;
  void broadcast(const Segments& tensors, int root) override;
  void alltoallv(const AlltoallvArgs& args) override;

  void synchronize() override {}
  void copy_now(void* target, const void* source, std::size_t bytes) override {
    host_.copy(target, source, bytes, nullptr);
  }

  /// Reduces a bucket, without copies if it is shared. All ranks give a `scale`, or none does.
  void allreduce_bucket(const BucketMemory& memory, Range bucket, const ReduceRule& rule,
                        std::optional<double> scale = {});
  /// Returns whether allreduce_bucket() takes a scale. All ranks get the same answer.
  bool can_scale(const BucketMemory& memory) const {
    return memory.shared || hierarchy_.cross_size() > 1 || hierarchy_.global().size() == 1;
  }
  /// Returns whether all ranks can reach each other's buckets. All ranks get the same answer.
  bool is_shared_by_all(const BucketMemory& memory) const {
    return memory.shared && hierarchy_.cross_size() == 1;
  }
  /// Leaves each rank's shard of the result in its own bucket, which must be shared by all.
  void reduce_scatter_bucket(const BucketMemory& memory, Range bucket, const ReduceRule& rule,
                             std::optional<double> scale = {}) {
    intra_node_.reduce_scatter_in_place(*memory.shared, bucket, rule, gather_local_scales(scale));
  }
  void allreduce_buffer(std::span<std::byte> buffer, const ReduceRule& rule);
  /// Divides `counts` into equal runs, sends run r to rank r, and returns the runs received.
  std::vector<std::int64_t> alltoall_counts(const std::vector<std::int64_t>& counts);
  /// Returns the counts of all ranks, one after another. Each rank gives equally many.
  std::vector<std::int64_t> allgather_counts(const std::vector<std::int64_t>& mine);

 private:
  /// Returns the scale of each local rank. The result is valid until the next call.
  Scales gather_local_scales(std::optional<double> mine);

  CommHierarchy& hierarchy_;
  const Log& log_;
  HostDevice host_;
  /// Scratch blocks by size. A block is free when the pool holds the only reference to it.
  std::multimap<std::size_t, Allocation> scratch_pool_;
  IntraNodeCollectives intra_node_;
  HierarchicalCollectives hierarchical_;
  Segments buffer_;
  Allocation fusion_buffer_;
  std::vector<std::byte> received_;
  std::vector<double> scales_;
  bool warned_of_copies_ = false;
};

}  // namespace roundel
