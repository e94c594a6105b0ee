// How the bytes of one kind of device are exchanged. The engine calls this only for operations that
// every rank has agreed on, in the same order everywhere, from the thread that is driving it. On a
// GPU the effects are ordered on the device's stream, and may not have happened on return.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "comm/transport/shared_memory.hpp"
#include "runtime/device.hpp"
#include "runtime/parcels.hpp"
#include "runtime/segments.hpp"

namespace roundel {

/// Memory that the library owns on behalf of a Gradients object.
struct BucketMemory {
  Allocation mine;
  /// Set if the neighbours' buckets are mapped here too, so that nothing need be copied.
  std::shared_ptr<SharedMemory> shared;
};

class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual Device& device() = 0;
  /// Zeroed before this returns.
  virtual BucketMemory allocate_buckets(std::size_t bytes) = 0;
  /// Device memory for packing, scaling and widening; equally large on all ranks.
  virtual std::span<std::byte> fusion_buffer() = 0;

  /// Memory for work on the device's own stream, which may be dropped once that work is queued.
  virtual Allocation scratch(std::size_t bytes) = 0;

  /// Whether the reductions below take this many tensors as they are. They always take one tensor
  /// of a type and a reduction other than average for which needs_widening() is false,
  /// and one whose rule stays narrow.
  virtual bool reduces_directly(const ReduceRule& rule, std::size_t tensors) const = 0;
  virtual void allreduce(const Segments& tensors, const ReduceRule& rule) = 0;
  /// Rank r gets the reduction of `shares[r]`, which ascend without gaps and never
  /// grow. The target may be this
  /// rank's share of the source, and otherwise does not overlap it.
  virtual void reduce_scatter(const std::byte* source, const std::vector<Range>& shares,
                              std::byte* target, const ReduceRule& rule) = 0;
  virtual void broadcast(const Segments& tensors, int root) = 0;
  virtual void exchange(const Parcels& parcels) = 0;

  /// Blocks until the device's stream is idle on every rank.
  virtual void synchronise() = 0;
  /// Blocks until a copy between host and device is done. Only after synchronise().
  virtual void copy_now(void* target, const void* source, std::size_t bytes) = 0;
};

/// Whether a reduction that goes through the fusion buffer travels in wide_type().
inline bool needs_widening(const ReduceRule& rule) {
  return size_of(rule.type) == 2 || (rule.reduction == Reduction::average && !is_float(rule.type));
}

}  // namespace roundel
