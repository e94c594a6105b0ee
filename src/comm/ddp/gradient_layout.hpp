// Where declared gradients lie, how each is exchanged, and the operations that do it. One thread at
// a time, except that the const methods suit any.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "comm/engine/job.hpp"
#include "comm/engine/operation.hpp"
#include "comm/protocol/autotuner.hpp"
#include "comm/protocol/bucket_plan.hpp"
#include "roundel/gradients.hpp"

namespace roundel::detail {

class GradientLayout {
 public:
  /// Throws UsageError.
  GradientLayout(const Job& job, const std::vector<GradientSpec>& specs,
                 const GradientOptions& options);

  /// For the driving thread, on all ranks at once. Throws MismatchError if their layouts differ.
  void declare(Job& job);
  /// Cuts the buckets anew, which moves no gradient.
  void retune(const protocol::Tuning& tuning);
  protocol::BucketPlan plan_for(std::size_t fusion_threshold) const;

  /// Tells this set's operations from those of others.
  int number() const { return number_; }
  const std::vector<protocol::Bucket>& buckets() const { return plan_.buckets; }
  std::byte* address_of(std::size_t gradient) const;
  std::span<std::byte> memory() const { return {memory_.mine.get(), plan_.bytes}; }
  std::span<float> compression_state() const;
  std::size_t payload_bytes(const protocol::Bucket& bucket) const;
  std::vector<GradientShard> shards() const;

  /// May be submitted at every step.
  OperationPointer make_exchange(std::size_t position) const;
  /// One for each sharded bucket. Throws UsageError.
  std::vector<OperationPointer> make_gathers(const std::vector<Tensor>& tensors) const;

 private:
  const protocol::Signature& treatment_of(const protocol::Bucket& bucket) const;
  OperationPointer make_operation(std::size_t position) const;
  /// Calls `visit(owner, shard)` for all that the bucket holds.
  template <class Visit>
  void for_each_shard(const protocol::Bucket& bucket, Visit visit) const;
  void check_like(const Tensor& tensor, std::size_t gradient) const;

  GradientOptions options_;
  int rank_;
  int ranks_;
  Algorithm algorithm_;
  std::vector<protocol::Request> requests_;  ///< By gradient.
  protocol::BucketPlan plan_;
  int number_ = 0;
  BucketMemory memory_;
  std::shared_ptr<PowerSgd> power_sgd_;
};

}  // namespace roundel::detail
