// Maps the options of a reduction to the hook that runs it, and refuses options that no hook takes.
#pragma once

#include <string>

#include "comm/ddp/hooks/comm_hook.hpp"
#include "comm/protocol/request.hpp"
#include "roundel/gradients.hpp"

namespace roundel {

class HookRegistry {
 public:
  /// Collective. Adds the hook that keeps state for these gradients, if the options ask for one.
  void add_stateful_hook(Collectives& collectives, const GradientOptions& options,
                         std::span<const Tensor> compressed_gradients);
  const HookPointer& select(const protocol::Signature& signature) const;
  std::span<float> state() const { return stateful_ ? stateful_->state() : std::span<float>(); }

 private:
  HookPointer allreduce_ = make_allreduce_hook();
  HookPointer cast_allreduce_ = make_cast_hook(allreduce_);
  HookPointer reduce_scatter_ = make_reduce_scatter_hook();
  HookPointer cast_reduce_scatter_ = make_cast_hook(reduce_scatter_);
  HookPointer allgather_shards_ = make_allgather_shards_hook();
  HookPointer adasum_ = make_adasum_hook();
  HookPointer stateful_;
};

/// Throws UsageError if no hook suits the signature. Only `declared` gradients can have state.
void check_hook(const protocol::Signature& signature, bool declared);
/// Throws UsageError for bad options. Returns those that all ranks must share but that no signature
/// holds, as text, or nothing if there are none.
std::string check_hook_options(const GradientOptions& options);
/// How one gradient is reduced. Exact ones skip Adasum and compression; only float32 is compressed.
ReduceOptions reduce_options_for(const GradientSpec& spec, const GradientOptions& options);

}  // namespace roundel
