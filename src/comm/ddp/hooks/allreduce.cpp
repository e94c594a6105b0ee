// The default hook. On the host it reduces a bucket where it lies, without a copy. Everything else
// goes to the FusionBufferReducer, which packs tensors into the fusion buffer if it must.
#include "comm/ddp/hooks/comm_hook.hpp"

namespace roundel {

class AllreduceHook final : public CommHook {
  void run(const HookCall& call) override {
    const GradBucket* bucket = call.bucket;
    const bool in_place = bucket != nullptr && call.memory == Memory::host &&
                          call.plan.rule.contributors == call.size() &&
                          (!call.plan.scaled || call.host.can_scale(bucket->memory));
    if (!in_place) return call.reducer.allreduce(call.tensors, call.plan);
    call.host.allreduce_bucket(bucket->memory, bucket->bytes, call.plan.rule, call.bucket_scale());
  }
};

HookPointer make_allreduce_hook() { return std::make_shared<AllreduceHook>(); }

}  // namespace roundel
