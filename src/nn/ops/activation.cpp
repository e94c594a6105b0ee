// Makes an op of each activation in src/nn/maths/activations.
#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

template <class Function>
class Activate final : public Operator {
 public:
  explicit Activate(const PlanRequest& request)
      : tensors_(request.backend.tensors()), size_(request.node().input.count()) {}

  static Plan plan(const PlanRequest& request) {
    return {.implementation = std::make_unique<Activate>(request),
            .saves_input = !Function::saves_output,
            .saves_output = Function::saves_output};
  }

  void forward(const Operands& operands) override {
    tensors_.activate(Function{}, operands.samples * size_, operands.input(), operands.output());
  }

  void backward(const Operands& operands) override {
    tensors_.activate_backward(Function{}, operands.samples * size_,
                               Function::saves_output ? operands.output() : operands.input(),
                               operands.output_gradient(), operands.input_gradient());
  }

 private:
  TensorKernels& tensors_;
  std::int64_t size_;
};

template <class... Functions>
void register_each(OpRegistry& ops, std::variant<Functions...> /*list*/) {
  ((ops[Functions::name] = {same_shape, Activate<Functions>::plan, OnSequences::by_token}), ...);
}

}  // namespace

void register_activation(OpRegistry& ops) { register_each(ops, Activation{}); }

}  // namespace roundel::nn
