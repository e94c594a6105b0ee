// Batch norm over the last dimension. Its formulas are in batch_norm.hpp.
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

Signature infer_batch_norm(const OpCall& call) {
  const std::int64_t channels = call.inputs[0].extent().channels;
  constexpr Distribution ones{Distribution::constant, 1.0F};
  return {{call.inputs[0]},
          {{"weight", {channels}, ones, Role::norm},
           {"bias", {channels}, {}, Role::norm},
           {"running_mean", {channels}, {}, Role::statistic},
           {"running_var", {channels}, ones, Role::statistic}}};
}

}  // namespace

void register_batch_norm(OpRegistry& ops) {
  ops["batch_norm"] = {.infer = infer_batch_norm, .on_sequences = OnSequences::by_token};
}

}  // namespace roundel::nn
