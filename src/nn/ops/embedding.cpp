// Looks up a row of a table for each token.
#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

class EmbeddingLookup final : public Operator {
 public:
  explicit EmbeddingLookup(const PlanRequest& request)
      : backend_(request.backend),
        input_(request.node().sources[0].port),
        width_(request.node().output.channels) {}

  void forward(const Operands& operands) override {
    const PackedTokens& packed = operands.tokens[input_];
    backend_.math().run(packed.rows(), width_,
                        GatherRows{width_, packed.tokens, operands.parameters[0].address(),
                                   floats(operands.output())});
  }

  void backward(const Operands& operands) override {
    const PackedTokens& packed = operands.tokens[input_];
    backend_.memory().zero(operands.parameter_gradients[0]);
    backend_.math().run(packed.rows(), width_,
                        SumRowsByKey{packed.rows(), width_, packed.tokens, packed.rows_by_token,
                                     floats(operands.output_gradient()),
                                     operands.parameter_gradients[0].address()});
  }

 private:
  Backend& backend_;
  int input_;
  std::int64_t width_;
};

Signature infer_embedding(const OpCall& call) {
  const auto [words, features] = call.attributes<std::pair<int, int>>();
  TensorType type = call.inputs[0];
  type.dtype = DType::floating;
  type.shape.push_back(features);
  return {{type}, {{"weight", {words, features}, {Distribution::normal, 1}}}};
}

}  // namespace

void register_embedding(OpRegistry& ops) {
  ops["embedding"] = {.infer = infer_embedding,
                      .plan = plan_as<EmbeddingLookup>,
                      .on_sequences = OnSequences::whole,
                      .reads = DType::int32,
                      .needs_floats = true};
}

}  // namespace roundel::nn
