// The memory of declared gradients, its buckets and ZeRO shards, and the operations that reduce
// them. One thread at a time may change it, and any thread may call the const methods.
#pragma once

#include <vector>

#include "comm/ddp/hooks/hook_registry.hpp"
#include "comm/engine/operation.hpp"
#include "comm/engine/process_group.hpp"
#include "comm/protocol/bucket_plan.hpp"

namespace roundel::detail {

class GradientBuckets {
 public:
  /// Checks and plans on this rank alone. Throws UsageError.
  GradientBuckets(const ProcessGroup& group, const std::vector<GradientSpec>& specs,
                  const GradientOptions& options);

  /// Compares the ranks' plans and allocates. The driving threads of all ranks call this at once,
  /// and throw MismatchError if the plans differ.
  void declare(ProcessGroup& group);
  std::vector<protocol::Bucket> buckets_for(std::size_t fusion_threshold) const {
    return plan_buckets(requests_, fusion_threshold).buckets;
  }
  /// Cuts the same memory into other buckets, so no gradient moves.
  void rebucket(std::size_t fusion_threshold, Algorithm algorithm) {
    plan_.buckets = buckets_for(fusion_threshold);
    algorithm_ = algorithm;
  }

  /// Tells the names of these buckets from those of other Gradients objects.
  int number() const { return number_; }
  const std::vector<protocol::Bucket>& buckets() const { return plan_.buckets; }
  std::span<std::byte> memory() const { return {memory_.mine.get(), plan_.bytes}; }
  std::byte* address_of(std::size_t gradient) const {
    return memory().data() + plan_.offsets[gradient];
  }
  std::span<float> hook_state() const { return hooks_.state(); }
  std::size_t payload_bytes(const protocol::Bucket& bucket) const {
    return hooks_.select(signature_of(bucket))->payload_bytes(bucket.bytes.size(), bucket.tensors);
  }
  std::vector<GradientShard> shards() const;

  /// Returns the operation that reduces a bucket. It may be submitted at every step.
  OperationPointer make_reduction(std::size_t position) const;
  /// Returns an allgather of `tensors` for each sharded bucket. Throws UsageError.
  std::vector<OperationPointer> make_gathers(const std::vector<Tensor>& tensors) const;

 private:
  /// The gradients of a bucket are all reduced alike, so the first stands for the rest.
  const protocol::Signature& signature_of(const protocol::Bucket& bucket) const {
    return requests_[bucket.tensors.front()].signature;
  }
  OperationPointer make_operation(std::size_t position, protocol::Kind kind) const;
  /// Calls `visit(owner, shard)` for each piece of a gradient that one rank owns in the bucket.
  template <class Visit>
  void for_each_shard(const protocol::Bucket& bucket, Visit visit) const;
  void check_like(const Tensor& tensor, std::size_t gradient) const;

  GradientOptions options_;
  int rank_;
  int ranks_;
  Algorithm algorithm_;
  std::vector<protocol::Request> requests_;  ///< Each gradient has one.
  std::string hook_options_;
  protocol::BucketPlan plan_;
  int number_ = 0;
  BucketMemory memory_;
  HookRegistry hooks_;
};

}  // namespace roundel::detail
