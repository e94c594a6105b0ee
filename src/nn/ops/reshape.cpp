// Reshape, which keeps the order of the elements, and flatten, which gives PyTorch's order.
#include <limits>

#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

class Reshape final : public Operator {
 public:
  explicit Reshape(const PlanRequest& request)
      : tensors_(request.backend.tensors()),
        bytes_(static_cast<std::int64_t>(tensors_.bytes(request.node().input, 1))) {}

  void forward(const Operands& operands) override {
    tensors_.copy_columns({operands.samples, bytes_, operands.input().address(), bytes_,
                           operands.output().address(), bytes_});
  }
  void backward(const Operands& operands) override {
    tensors_.copy_columns({operands.samples, bytes_, operands.output_gradient().address(), bytes_,
                           operands.input_gradient().address(), bytes_});
  }

 private:
  TensorKernels& tensors_;
  std::int64_t bytes_;
};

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
  ops["reshape"] = {infer_reshape, plan_as<Reshape>, OnSequences::by_token};
  ops["flatten"] = {infer_flatten};
}

}  // namespace roundel::nn
