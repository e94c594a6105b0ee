// A communication hook decides how tensors are reduced over the ranks, as in PyTorch's DDP. The
// engine hands every negotiated allreduce and gradient bucket to a hook, and never asks which.
//
// Hooks run on the thread that drives the engine, in the same order on all ranks. A rank that has
// joined runs the same hook without a bucket, so a hook must then make the same collective calls
// with or without one, unless Signature::needs_every_rank() holds.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "comm/collectives/host_collectives.hpp"
#include "comm/collectives/reducer.hpp"
#include "runtime/kernels.hpp"

namespace roundel {

/// A range of the memory of declared gradients. It keeps that memory alive while it is in flight.
struct GradBucket {
  BucketMemory memory;
  Range bytes;
  std::vector<std::size_t> gradients;  ///< The indices of the gradients that lie in the range.
};

/// What a hook is to reduce, and what it may use to do so.
struct HookCall {
  std::span<const Conversion> tensors;
  ReducePlan plan;
  const GradBucket* bucket;  ///< Null unless the tensors may be reduced in a bucket's memory.
  Memory memory;
  Collectives& collectives;  ///< These and the reducer suit `memory`.
  FusionBufferReducer& reducer;
  HostCollectives& host;
  CommHierarchy& hierarchy;

  int rank() const { return hierarchy.global().rank(); }
  int size() const { return hierarchy.global().size(); }
  /// This rank's share of the total weight, if the bucket takes a weighted average.
  std::optional<double> bucket_scale() const {
    return plan.scaled ? std::optional(tensors.front().scale) : std::nullopt;
  }
};

class CommHook {
 public:
  virtual ~CommHook() = default;

  virtual void run(const HookCall& call) = 0;
  /// What a rank contributes for `bytes` of tensors, after compression. Any thread may ask.
  virtual std::size_t payload_bytes(std::size_t bytes,
                                    std::span<const std::size_t> /*gradients*/) const {
    return bytes;
  }
  /// What the hook remembers from step to step, which a checkpoint must hold.
  virtual std::span<float> state() const { return {}; }
};

using HookPointer = std::shared_ptr<CommHook>;

constexpr int max_powersgd_rank = 32;

HookPointer make_allreduce_hook();
HookPointer make_cast_hook(HookPointer inner);
HookPointer make_adasum_hook();
/// Collective. `gradients` is indexed as GradBucket::gradients is; empty ones are left alone.
HookPointer make_powersgd_hook(Collectives& collectives, std::span<const Tensor> gradients,
                               int rank);
HookPointer make_reduce_scatter_hook();
HookPointer make_allgather_shards_hook();

}  // namespace roundel
