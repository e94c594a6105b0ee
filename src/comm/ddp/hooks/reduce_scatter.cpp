// The two halves of ZeRO's exchange. A reduce-scatter leaves each rank with the result in its own
// shard of a bucket. After the update, an allgather gives every rank all shards of the parameters.
#include "comm/ddp/hooks/comm_hook.hpp"

namespace roundel {

class ReduceScatterHook final : public CommHook {
  void run(const HookCall& call) override {
    if (call.bucket != nullptr && call.host.is_shared_by_all(call.bucket->memory)) {
      return call.host.reduce_scatter_bucket(call.bucket->memory, call.bucket->bytes,
                                             call.plan.rule, call.bucket_scale());
    }
    Conversion tensor = call.tensors.front();
    const std::size_t width = size_of(call.plan.rule.type);
    std::vector<Range> shards = shards_of(tensor.count * width, call.size());
    tensor.target += shards[call.rank()].begin;
    for (Range& shard : shards) shard = {shard.begin / width, shard.end / width};
    call.reducer.reduce_scatter(tensor, std::move(shards), call.rank(), call.plan);
  }
};

/// The bucket, whose gradients have been used by now, is the staging buffer. Each of the call's
/// tensors lies in one shard: its source is in this rank's bucket, and its target is the caller's.
class AllgatherShardsHook final : public CommHook {
  void run(const HookCall& call) override {
    const GradBucket& bucket = *call.bucket;
    std::byte* const mine = bucket.memory.mine.get();
    const bool shared = call.host.is_shared_by_all(bucket.memory);
    const std::size_t shard_bytes = shard_of(bucket.bytes, call.size(), 0).size();
    const auto copy_shards = [&](bool own) {
      copies_.clear();
      for (const Conversion& tensor : call.tensors) {
        const auto offset = static_cast<std::size_t>(tensor.source - mine);
        const auto owner = static_cast<int>((offset - bucket.bytes.begin) / shard_bytes);
        if ((owner == call.rank()) != own) continue;
        std::byte* staged = (shared ? bucket.memory.shared->part(owner) : mine) + offset;
        copies_.push_back(
            {own ? tensor.target : staged, own ? staged : tensor.target, tensor.count});
      }
      convert(call.collectives.device(), copies_, call.plan.rule.type, call.plan.rule.type, 1);
    };

    copy_shards(/*own=*/true);
    if (shared) {
      call.hierarchy.barrier();
    } else {
      std::byte* const data = mine + bucket.bytes.begin;
      const std::vector<Range> shards = shards_of(bucket.bytes.size(), call.size());
      call.collectives.alltoallv(
          {data, std::vector(shards.size(), shards[call.rank()]), data, shards, shard_bytes, true});
    }
    copy_shards(/*own=*/false);
    if (shared) call.hierarchy.barrier();  // No rank may write gradients while others still read.
  }

  std::vector<Conversion> copies_;
};

HookPointer make_reduce_scatter_hook() { return std::make_shared<ReduceScatterHook>(); }
HookPointer make_allgather_shards_hook() { return std::make_shared<AllgatherShardsHook>(); }

}  // namespace roundel
