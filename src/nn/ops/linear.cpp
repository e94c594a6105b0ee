// The linear layer, on the last dimension.
#include <utility>

#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

Signature infer_linear(const OpCall& call) {
  TensorType type = call.inputs[0];
  // PyTorch would take an image's width for its features, where we would take its channels.
  if (type.shape.empty() || type.shape.size() > 2) {
    throw ShapeError("a linear layer needs a flattened input");
  }
  const int inputs = std::exchange(type.shape.back(), call.attributes<Linear>().features);
  return {{type}, weight_and_bias({type.shape.back(), inputs}, true)};
}

}  // namespace

void register_linear(OpRegistry& ops) {
  ops["linear"] = {.infer = infer_linear, .on_sequences = OnSequences::by_token};
}

}  // namespace roundel::nn
