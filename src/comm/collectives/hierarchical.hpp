// Collectives on host memory for a job of several local groups. They work a chunk at a time, in
// three phases. Each rank on a rail reduces the rail's part of the chunk over its local group,
// through shared memory. It then reduces that part with the other groups, by MPI, and finally hands
// the result to its local peers. So the traffic between nodes does not grow with the number of
// ranks on a node.
#pragma once

#include <functional>
#include <memory>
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
  void broadcast(const Segments& tensors, int root);
  /// What a rank sends to itself must be in place already.
  void alltoallv(const AlltoallvArgs& args);

 private:
  using Staging = LocalCommunicator::Staging;

  /// One slice of every rank's shard, in the order of `order_`.
  struct Slices {
    Segments all;                 ///< It is empty on a rank that does not hold all the shards.
    std::vector<RailPart> parts;  ///< These are for this rank's rails.
    Range mine;                   ///< This rank's own slice within the chunk.
    std::size_t offset = 0;       ///< Where that slice starts within this rank's shard.
  };

  /// Where a rank's slice travels: on which rail, and in which of the rail's shares.
  struct Route {
    int rail;
    int share;
  };

  /// Moves bytes between `whole`, which holds all the shards, and `mine`, which holds this rank's.
  /// In a scatter or a gather, `whole` is null on all ranks but the root.
  void exchange_shards(const CrossNodeOp& op, std::byte* whole, const std::vector<Range>& shards,
                       std::byte* mine);
  void cut_slices(const ShardSlicer& slicer, std::size_t index, std::byte* whole, Range own_shard,
                  Slices& chunk) const;
  void exchange_with_each_rank(const AlltoallvArgs& args);
  /// Lets local ranks fill one shared buffer with a chunk, and returns how to read it.
  CrossNodePipeline::Produce share_chunk(const std::function<void(std::byte*)>& fill);
  /// Keeps ranks that only send from running far ahead of the others. Call it after each chunk.
  void keep_pace(std::size_t index);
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
  CrossNodePipeline cross_;
  std::vector<int> order_;      ///< The global ranks, sorted by their routes.
  std::vector<Route> routes_;   ///< These are in the same order.
  std::vector<Slices> slices_;  ///< There is one for each chunk in flight.
  std::vector<std::byte*> copies_;
  /// MPI never touches the caller's memory, so that a failed operation can give it back.
  std::shared_ptr<std::vector<std::byte>> messages_ = std::make_shared<std::vector<std::byte>>();
};

}  // namespace roundel
