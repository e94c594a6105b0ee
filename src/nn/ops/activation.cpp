// Makes an op of each activation in src/nn/maths/activations.
#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

template <class Function>
Plan plan_activation(const PlanRequest& request) {
  TensorKernels* tensors = &request.backend.tensors();
  const std::int64_t size = request.node().input.count();
  Plan plan =
      plan_unary([=](const Operands& operands, Activations from, Activations to, bool backward) {
        if (!backward) return tensors->activate(Function{}, operands.samples * size, from, to);
        const Activations saved = Function::saves_output ? operands.output() : operands.input();
        tensors->activate_backward(Function{}, operands.samples * size, saved, from, to);
      });
  plan.saves_input = !Function::saves_output;
  plan.saves_output = Function::saves_output;
  return plan;
}

template <class... Functions>
void register_each(OpRegistry& ops, std::variant<Functions...> /*list*/) {
  ((ops[Functions::name] = {same_shape, plan_activation<Functions>, OnSequences::by_token}), ...);
}

}  // namespace

void register_activation(OpRegistry& ops) { register_each(ops, Activation{}); }

}  // namespace roundel::nn
