// SwiGLU: the SiLU of the first input, times the second.
#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

class SwiGluOperator final : public Operator {
 public:
  explicit SwiGluOperator(const PlanRequest& request)
      : kernels_(request.backend.transformer()), shape_(request.node().input) {}

  void forward(const Operands& operands) override {
    kernels_.run(operands.samples * shape_.area(),
                 SwiGluRows{shape_.channels, operands.inputs[0].address(),
                            operands.inputs[1].address(), operands.output().address()});
  }

  void backward(const Operands& operands) override {
    kernels_.run(
        operands.samples * shape_.area(),
        SwiGluRows{shape_.channels, operands.inputs[0].address(), operands.inputs[1].address(),
                   nullptr, operands.output_gradient().address(),
                   address_or_null(operands.input_gradients[0]),
                   address_or_null(operands.input_gradients[1])});
  }

 private:
  TransformerKernels& kernels_;
  SampleShape shape_;
};

Plan plan_swiglu(const PlanRequest& request) {
  return {.implementation = std::make_unique<SwiGluOperator>(request),
          .saves_input = true,
          .saves_other_inputs = true};
}

Signature infer_swiglu(const OpCall& call) {
  if (call.inputs[0] != call.inputs[1]) throw ShapeError(call.place + " needs inputs of one shape");
  return same_shape(call);
}

}  // namespace

void register_swiglu(OpRegistry& ops) {
  ops["swiglu"] = {infer_swiglu, plan_swiglu, OnSequences::by_token, 2, 2};
}

}  // namespace roundel::nn
