// The sum of two values, and the concatenation of several along the last dimension.
#include <limits>

#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

class Join final : public Operator {
 public:
  explicit Join(const PlanRequest& request)
      : tensors_(request.backend.tensors()), node_(request.node()), adds_(node_.op.name == "add") {}

  void forward(const Operands& operands) override {
    const std::int64_t rows = operands.samples * node_.output.area();
    std::byte* to = operands.output().address();
    for (std::size_t index = 0; index < (adds_ ? 1 : node_.sources.size()); ++index) {
      const std::int64_t width = row_bytes(node_.sources[index].extent);
      tensors_.copy_columns(
          {rows, width, operands.inputs[index].address(), width, to, row_bytes(node_.output)});
      to += width;
    }
    if (adds_) tensors_.add(operands.output(), operands.inputs[1], rows * node_.output.channels);
  }

  void backward(const Operands& operands) override {
    const std::int64_t rows = operands.samples * node_.output.area();
    const std::byte* from = operands.output_gradient().address();
    for (std::size_t index = 0; index < node_.sources.size(); ++index) {
      const std::int64_t width = row_bytes(node_.sources[index].extent);
      if (const Activations to = operands.input_gradients[index]; !to.empty()) {
        tensors_.copy_columns({rows, width, from, row_bytes(node_.output), to.address(), width});
      }
      if (!adds_) from += width;
    }
  }

 private:
  std::int64_t row_bytes(const SampleShape& shape) const {
    return static_cast<std::int64_t>(tensors_.bytes({shape.channels}, 1));
  }

  TensorKernels& tensors_;
  Node node_;
  bool adds_;
};

Signature infer_join(const OpCall& call) {
  const bool adds = call.op.name == "add";
  TensorType result = call.inputs[0];
  for (std::size_t index = 1; index < call.inputs.size(); ++index) {
    const SampleShape first = call.inputs[0].extent();
    const SampleShape other = call.inputs[index].extent();
    if (result.shape.empty() ||
        SampleShape{adds ? other.channels : first.channels, other.height, other.width} != first) {
      throw ShapeError("cannot join " + describe(first) + " and " + describe(other));
    }
    if (!adds) result.shape.back() += other.channels;
  }
  return {{result}};
}

}  // namespace

void register_add_concat(OpRegistry& ops) {
  constexpr std::size_t any = std::numeric_limits<std::size_t>::max();
  ops["add"] = {infer_join, plan_as<Join>, OnSequences::by_token, 2, 2};
  ops["concat"] = {infer_join, plan_as<Join>, OnSequences::by_token, 2, any};
}

}  // namespace roundel::nn
