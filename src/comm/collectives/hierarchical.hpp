// Collectives on host memory for a job of several local groups. They work a chunk at a time, in
// three phases. Each rank of a cross-node communicator reduces its shard of the chunk over its
// local group, through shared memory. It then reduces that shard with the other groups, by MPI, and
// finally hands the result to its local peers. So the traffic between nodes does not grow with the
// number of ranks on a node.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "comm/collectives/cross_node_pipeline.hpp"
#include "comm/collectives/weighted_sum.hpp"
#include "comm/transport/hierarchy.hpp"
#include "runtime/alltoallv.hpp"
#include "runtime/segments.hpp"

namespace roundel {

class HierarchicalCollectives {
 public:
  explicit HierarchicalCollectives(CommHierarchy& hierarchy);

  /// These two send the same messages, so local groups may differ in which one they call. `scales`
  /// has an entry for each local rank.
  void allreduce_in_place(const SharedMemory& buckets, Range bucket, const ReduceRule& rule,
                          Scales scales);
  void allreduce(const Segments& tensors, const ReduceRule& rule, Scales scales = {});
  /// The arguments are those of Collectives::reduce_scatter().
  void reduce_scatter(const std::byte* source, const std::vector<Range>& shards, std::byte* target,
                      const ReduceRule& rule);
  /// Each rank's shard of `data` must be in place already.
  void allgather(std::byte* data, const std::vector<Range>& shards);
  /// Leaves out what a rank sends to itself.
  void alltoallv(const AlltoallvArgs& args);

 private:
  using Staging = LocalCommunicator::Staging;

  /// One slice of every rank's shard, with those of each local group side by side.
  struct Slices {
    Segments all;
    std::vector<Range> cross_parts;  ///< The part of `all` that this rank moves for each group.
    Range mine;                      ///< This rank's own slice within `all`.
  };

  std::size_t slice_bytes() const;
  Slices slices(std::byte* data, const std::vector<Range>& shards, std::size_t index) const;
  Range my_shard(Range range) const {
    return shard_of(range, hierarchy_.min_local_size(), local_.rank());
  }
  /// Returns a function that reduces the local ranks' copies, which start at `base(local_rank)`.
  CrossNodePipeline::Produce local_reducer(std::function<std::byte*(int)> base,
                                           const ReduceRule& rule, Scales scales);
  /// Has every local rank copy a chunk to its staging buffer, and returns how to reduce the copies.
  CrossNodePipeline::Produce stage_chunk(const Segments& tensors, Range chunk,
                                         const ReduceRule& rule, Scales scales = {});
  /// Finishes the oldest chunk in flight, and returns where all local ranks can read it.
  const std::byte* finish_chunk();
  void barrier();

  CommHierarchy& hierarchy_;
  LocalCommunicator& local_;
  std::optional<CrossNodePipeline> cross_;
  std::vector<std::byte*> copies_;
  /// MPI never touches the caller's memory, so that a failed operation can give it back.
  std::shared_ptr<std::vector<std::byte>> messages_ = std::make_shared<std::vector<std::byte>>();
};

}  // namespace roundel
