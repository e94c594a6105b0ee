// The ops around a Vision Transformer's blocks: the class token and the position embedding before
// them, and the choice of the first token after them.
#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

/// Both ops start each sample's output with their parameter. The input is then put after the class
/// token, or added to the position embedding.
class LearnedTokens final : public Operator {
 public:
  explicit LearnedTokens(const PlanRequest& request)
      : backend_(request.backend),
        size_(request.node().output.count()),
        adds_(request.node().input == request.node().output),
        learned_(adds_ ? static_cast<int>(size_) : request.node().output.channels) {}

  std::size_t scratch_bytes(int capacity) const { return adds_ ? 0 : bytes(learned_) * capacity; }

  void forward(const Operands& operands) override {
    std::byte* output = operands.output().address();
    backend_.transformer().run(
        operands.samples, LoadRows{learned_, operands.parameters[0].address(), 0, output, size_});
    if (adds_) return tensors_.add(operands.output(), operands.input(), operands.samples * size_);
    tensors_.copy_columns({operands.samples, input_bytes_, operands.input().address(), input_bytes_,
                           output + bytes(learned_), bytes(size_)});
  }

  void backward(const Operands& operands) override {
    std::byte* gradient = operands.output_gradient().address();
    if (!operands.input_gradient().empty()) {
      tensors_.copy_columns({operands.samples, input_bytes_, gradient + bytes(size_) - input_bytes_,
                             bytes(size_), operands.input_gradient().address(), input_bytes_});
    }
    if (operands.parameter_gradients[0].empty()) return;
    // The rows to be summed must be dense.
    if (!adds_) {
      tensors_.copy_columns({operands.samples, bytes(learned_), gradient, bytes(size_),
                             operands.scratch.address(), bytes(learned_)});
      gradient = operands.scratch.address();
    }
    backend_.transformer().sum_rows({gradient, operands.samples, learned_},
                                    operands.parameter_gradients[0].address());
  }

 private:
  std::int64_t bytes(std::int64_t count) const {
    return count * static_cast<std::int64_t>(tensors_.bytes({}, 1));
  }

  Backend& backend_;
  TensorKernels& tensors_ = backend_.tensors();
  std::int64_t size_;  ///< Of one sample's output.
  bool adds_;
  int learned_;  ///< The size of the parameter.
  std::int64_t input_bytes_ = bytes(adds_ ? size_ : size_ - learned_);
};

Plan plan_learned_tokens(const PlanRequest& request) {
  auto tokens = std::make_unique<LearnedTokens>(request);
  Plan plan{.scratch_bytes = tokens->scratch_bytes(request.capacity), .skips_frozen = true};
  plan.implementation = std::move(tokens);
  return plan;
}

Plan plan_first_token(const PlanRequest& request) {
  Backend* backend = &request.backend;
  const auto one = static_cast<std::int64_t>(backend->tensors().bytes(request.node().output, 1));
  const std::int64_t all = one * request.node().input.height;
  return plan_unary([=](const Operands& operands, Activations from, Activations to, bool backward) {
    if (backward) backend->memory().zero(to);
    backend->tensors().copy_columns({operands.samples, one, from.address(), backward ? one : all,
                                     to.address(), backward ? all : one});
  });
}

TensorType dense_tokens(const OpCall& call) {
  if (call.inputs[0].shape.size() != 2) throw ShapeError(call.place + " needs tokens x features");
  return call.inputs[0];
}

/// A parameter without a name takes its node's. This role exempts it from weight decay.
Parameter learned_tokens(int tokens, int features) {
  return {"", {1, tokens, features}, {Distribution::normal, 0.02F}, Role::norm};
}

Signature infer_class_token(const OpCall& call) {
  TensorType type = dense_tokens(call);
  ++type.shape[0];
  return {{type}, {learned_tokens(1, type.shape[1])}};
}

Signature infer_add_position_embedding(const OpCall& call) {
  const TensorType type = dense_tokens(call);
  return {{type}, {learned_tokens(type.shape[0], type.shape[1])}};
}

Signature infer_first_token(const OpCall& call) {
  return {{TensorType{{dense_tokens(call).shape[1]}}}};
}

}  // namespace

void register_class_token(OpRegistry& ops) {
  ops["class_token"] = {infer_class_token, plan_learned_tokens};
  ops["add_position_embedding"] = {infer_add_position_embedding, plan_learned_tokens};
  ops["first_token"] = {infer_first_token, plan_first_token};
}

}  // namespace roundel::nn
