// Looks up a row of a table for each token, or for its position.
#include <array>

#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

class EmbeddingLookup final : public Operator {
 public:
  explicit EmbeddingLookup(const PlanRequest& request)
      : kernels_(request.backend.transformer()),
        input_(request.node().sources[0].port),
        width_(request.node().output.channels),
        padding_index_(request.node().attributes<std::array<int, 3>>()[2]),
        by_position_(request.node().op.name == "position_embedding") {}

  void forward(const Operands& operands) override {
    const PackedTokens& packed = operands.tokens[input_];
    kernels_.run(packed.rows(), LoadRows{width_, operands.parameters[0].address(), width_,
                                         operands.output().address(), width_, keys(packed)});
  }

  void backward(const Operands& operands) override {
    const PackedTokens& packed = operands.tokens[input_];
    kernels_.run(packed.rows(),
                 SumRowsByKey{width_, packed.rows(), keys(packed),
                              by_position_ ? packed.rows_by_position : packed.rows_by_token,
                              operands.output_gradient().address(),
                              operands.parameter_gradients[0].address(), padding_index_});
  }

 private:
  const std::int32_t* keys(const PackedTokens& packed) const {
    return by_position_ ? packed.positions : packed.tokens;
  }

  TransformerKernels& kernels_;
  int input_;
  int width_;
  int padding_index_;
  bool by_position_;
};

Plan plan_embedding(const PlanRequest& request) {
  return {.implementation = std::make_unique<EmbeddingLookup>(request),
          .skips_frozen = true,
          .adds_to_gradients = true};
}

Signature infer_embedding(const OpCall& call) {
  const auto [words, features, padding_index] = call.attributes<std::array<int, 3>>();
  TensorType type = call.inputs[0];
  if (call.op.name == "position_embedding" && words < type.shape[0]) {
    throw ShapeError(call.place + " has fewer positions than the input");
  }
  type.dtype = DType::floating;
  type.shape.push_back(features);
  return {{type}, {{"weight", {words, features}, {Distribution::normal, 1}}}};
}

}  // namespace

void register_embedding(OpRegistry& ops) {
  ops["embedding"] = {.infer = infer_embedding,
                      .plan = plan_embedding,
                      .on_sequences = OnSequences::whole,
                      .reads = DType::int32};
  (ops["position_embedding"] = ops["embedding"]).on_sequences = OnSequences::causal;
}

}  // namespace roundel::nn
