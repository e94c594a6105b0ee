// Dropout. Its masks are keyed by epoch, node and sample, so they do not depend on the ranks.
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

Signature infer_dropout(const OpCall& call) {
  const float rate = call.attributes<Dropout>().rate;
  call.require_in_range(rate >= 0 && rate < 1);
  return same_shape(call);
}

}  // namespace

void register_dropout(OpRegistry& ops) {
  ops["dropout"] = {.infer = infer_dropout, .on_sequences = OnSequences::by_token};
}

}  // namespace roundel::nn
