// Conversions between a packed sequence and a dense value that is padded with zeros.
#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

/// The backward pass of each conversion is the other one.
class Repack final : public Operator {
 public:
  explicit Repack(const PlanRequest& request)
      : backend_(request.backend),
        pads_(request.node().op.name == "pad_packed_sequence"),
        packed_((pads_ ? request.node().sources : request.node().outputs)[0].type),
        width_(packed_.extent().count() / packed_.shape[0]) {}

  void forward(const Operands& operands) override {
    convert(pads_, operands, operands.input(), operands.output());
  }
  void backward(const Operands& operands) override {
    convert(!pads_, operands, operands.output_gradient(), operands.input_gradient());
  }

 private:
  void convert(bool pads, const Operands& operands, Activations from, Activations to) const {
    const PackedTokens& packed = operands.tokens[packed_.sequence];
    const GatherRows rows{width_, packed.padded_rows, floats(from), floats(to)};
    if (pads) backend_.memory().zero(to);
    backend_.math().run(packed.rows(), width_, pads ? RowTask(ScatterRows{rows}) : rows);
  }

  Backend& backend_;
  bool pads_;
  TensorType packed_;
  std::int64_t width_;
};

Signature infer_padded(const OpCall& call) {
  if (call.inputs[0].sequence == TensorType::dense)
    throw ShapeError(call.place + " needs a sequence");
  return {{TensorType{call.inputs[0].shape}}};
}

Signature infer_packed(const OpCall& call) {
  const auto& like = call.attributes<TensorType>();
  const std::vector<int>& shape = call.inputs[0].shape;
  if (like.sequence == TensorType::dense || shape.size() < 2 || shape[0] != like.shape[0]) {
    throw ShapeError(call.place + " needs a row of features for each token of a sequence");
  }
  return {{TensorType{shape, DType::floating, like.sequence}}};
}

}  // namespace

void register_padding(OpRegistry& ops) {
  ops["pad_packed_sequence"] = {.infer = infer_padded,
                                .plan = plan_as<Repack>,
                                .on_sequences = OnSequences::whole,
                                .needs_floats = true};
  ops["pack_padded_sequence"] = {
      .infer = infer_packed, .plan = plan_as<Repack>, .needs_floats = true};
}

}  // namespace roundel::nn
