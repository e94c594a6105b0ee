// Layer norm and RMS norm, over the last dimension.
#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {
namespace {

class LayerNormOperator final : public Operator {
 public:
  explicit LayerNormOperator(const PlanRequest& request)
      : backend_(request.backend),
        shape_(request.node().input),
        epsilon_(request.node().attributes<float>()),
        centred_(request.node().op.name == "layer_norm") {}

  void forward(const Operands& operands) override {
    backend_.transformer().run(operands.samples * shape_.area(), task(operands));
  }
  void recompute(const Operands& operands) override { forward(operands); }

  void backward(const Operands& operands) override {
    const std::int64_t rows = operands.samples * shape_.area();
    const DeviceSpan<float> weight_gradient = operands.parameter_gradients[0];
    float* terms = weight_gradient.empty() ? nullptr : floats(operands.scratch);
    std::byte* gradient = operands.output_gradient().address();
    backend_.transformer().run(
        rows, NormRowsBackward{task(operands), gradient, address_or_null(operands.input_gradient()),
                               terms});
    if (terms != nullptr) {
      backend_.math().sum_rows({terms, rows, shape_.channels}, weight_gradient.address());
    }
    if (!centred_ || operands.parameter_gradients[1].empty()) return;
    backend_.transformer().sum_rows({gradient, rows, shape_.channels},
                                    operands.parameter_gradients[1].address());
  }

 private:
  NormRows task(const Operands& operands) const {
    return {shape_.channels,
            epsilon_,
            centred_,
            operands.parameters[0].address(),
            centred_ ? operands.parameters[1].address() : nullptr,
            operands.input().address(),
            operands.output().address()};
  }

  Backend& backend_;
  SampleShape shape_;
  float epsilon_;
  bool centred_;
};

Plan plan_layer_norm(const PlanRequest& request) {
  return {.implementation = std::make_unique<LayerNormOperator>(request),
          .saves_input = true,
          .recomputes_output = true,
          .scratch_bytes = sizeof(float) * request.capacity * request.node().input.count(),
          .skips_frozen = true};
}

Signature infer_layer_norm(const OpCall& call) {
  call.require_in_range(call.attributes<float>() >= 0);
  const std::int64_t width = call.inputs[0].extent().channels;
  Signature signature{{call.inputs[0]},
                      {{"weight", {width}, {Distribution::constant, 1}, Role::norm}}};
  if (call.op.name == "layer_norm")
    signature.parameters.push_back({"bias", {width}, {}, Role::norm});
  return signature;
}

}  // namespace

void register_layer_norm(OpRegistry& ops) {
  ops["layer_norm"] = ops["rms_norm"] = {infer_layer_norm, plan_layer_norm, OnSequences::by_token};
}

}  // namespace roundel::nn
