// The collectives that every back end implements: the host, NCCL, and GPUs staged through the host.
// The engine calls them only for operations that all ranks have agreed on, in the same order on
// every rank, from one thread at a time. On a GPU their effects are ordered on the device's stream,
// and may not have happened when they return.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "comm/transport/shared_memory.hpp"
#include "runtime/alltoallv.hpp"
#include "runtime/device.hpp"
#include "runtime/kernels.hpp"
#include "runtime/segments.hpp"

namespace roundel {

/// Memory that the library owns on behalf of a Gradients object.
struct BucketMemory {
  Allocation mine;
  /// This is set if the local group's buckets are mapped here too, so that nothing need be copied.
  std::shared_ptr<SharedMemory> shared;
};

class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual Device& device() = 0;
  /// The memory is zeroed before this returns.
  virtual BucketMemory allocate_buckets(std::size_t bytes) = 0;
  /// Returns device memory for packing, scaling and widening. It is equally large on all ranks.
  virtual std::span<std::byte> fusion_buffer() = 0;

  /// Returns memory for work on the device's stream. It may be dropped once that work is queued.
  virtual Allocation scratch(std::size_t bytes) = 0;

  /// Returns whether the reductions below take this many tensors without packing. They always take
  /// a single tensor if its rule stays narrow, or is no average and needs no widening.
  virtual bool reduces_directly(const ReduceRule& rule, std::size_t tensors) const = 0;
  virtual void allreduce(const Segments& tensors, const ReduceRule& rule) = 0;
  /// Rank r gets the reduction of `shards[r]`. The shards ascend without gaps, and none is longer
  /// than the one before. The target is this rank's shard of the source, or does not overlap the
  /// source.
  virtual void reduce_scatter(const std::byte* source, const std::vector<Range>& shards,
                              std::byte* target, const ReduceRule& rule) = 0;
  virtual void broadcast(const Segments& tensors, int root) = 0;
  /// This also serves as allgather, if every rank sends the same bytes to all.
  virtual void alltoallv(const AlltoallvArgs& args) = 0;

  /// Blocks until the device's stream is idle on every rank.
  virtual void synchronize() = 0;
  /// Copies between host and device, and blocks until that is done. Call synchronize() first.
  virtual void copy_now(void* target, const void* source, std::size_t bytes) = 0;
};

/// Lays `count` runs of `bytes` end to end.
inline std::vector<Range> equal_runs(std::size_t count, std::size_t bytes) {
  std::vector<Range> runs(count);
  for (std::size_t run = 0; run < count; ++run) runs[run] = {run * bytes, (run + 1) * bytes};
  return runs;
}

/// Returns whether a reduction that goes through the fusion buffer travels in wide_type().
inline bool needs_widening(const ReduceRule& rule) {
  if (rule.stays_narrow) return false;
  return size_of(rule.type) == 2 || (rule.reduction == Reduction::average && !is_float(rule.type));
}

}  // namespace roundel
