// Collectives through shared memory, for a job that is one local group. Every element is summed in
// rank order.
#pragma once

#include <vector>

#include "comm/collectives/weighted_sum.hpp"
#include "comm/transport/local_communicator.hpp"
#include "runtime/alltoallv.hpp"
#include "runtime/host_reduce.hpp"
#include "runtime/segments.hpp"

namespace roundel {

class IntraNodeCollectives {
 public:
  explicit IntraNodeCollectives(LocalCommunicator& local) : local_(local), copies_(local.size()) {}

  /// These two work on buckets that all ranks have mapped. `scales` has an entry for each rank.
  void allreduce_in_place(const SharedMemory& buckets, Range bucket, const ReduceRule& rule,
                          Scales scales);
  void reduce_scatter_in_place(const SharedMemory& buckets, Range bucket, const ReduceRule& rule,
                               Scales scales);
  /// Reduces tensors in private memory, which have to pass through the staging buffers.
  void allreduce(const Segments& tensors, const ReduceRule& rule);
  /// Leaves out what a rank sends to itself.
  void alltoallv(const AlltoallvArgs& args);

 private:
  using Staging = LocalCommunicator::Staging;

  /// Points `copies_` at this rank's shard of every bucket, and returns its number of elements.
  std::size_t locate_my_shard(const SharedMemory& buckets, Range bucket, const ReduceRule& rule);
  void allreduce_one_shot(const Segments& tensors, const ReduceRule& rule);
  void allreduce_pipelined(const Segments& tensors, const ReduceRule& rule);
  void reduce_my_shard(const Segments& tensors, Range chunk, Staging staging,
                       const ReduceRule& rule);

  LocalCommunicator& local_;
  std::vector<std::byte*> copies_;  ///< These point to each rank's copy of the current elements.
};

}  // namespace roundel
