// Reshape, which keeps the order of the elements, and flatten, which gives PyTorch's order.
#include <limits>

#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

Plan plan_reshape(const PlanRequest& request) {
  TensorKernels* tensors = &request.backend.tensors();
  const auto bytes = static_cast<std::int64_t>(tensors->bytes(request.node().input, 1));
  return plan_unary([=](const Operands& operands, Activations from, Activations to, bool) {
    tensors->copy_columns({operands.samples, bytes, from.address(), bytes, to.address(), bytes});
  });
}

Signature infer_reshape(const OpCall& call) {
  const TensorType type{call.attributes<std::vector<int>>()};
  if (type.extent().count() != call.inputs[0].extent().count()) {
    throw ShapeError(call.place + " would change the number of elements");
  }
  return {{type}};
}

Signature infer_flatten(const OpCall& call) {
  const SampleShape input = call.inputs[0].extent();
  if (input.count() > std::numeric_limits<int>::max()) {
    throw ShapeError(describe(input) + " is too large to flatten");
  }
  return {{TensorType{{static_cast<int>(input.count())}}}};
}

}  // namespace

void register_reshape(OpRegistry& ops) {
  ops["reshape"] = {infer_reshape, plan_reshape, OnSequences::by_token};
  ops["flatten"] = {infer_flatten};
}

}  // namespace roundel::nn
