// A linear layer, with the ReLU after it if there is one. oneDNN's GEMM reads and writes
// PyTorch's layout directly.
#include "nn/cpu/operators.hpp"
#include "nn/maths/elements.hpp"

namespace roundel::nn::cpu {
namespace {

class LinearOperator final : public Operator {
 public:
  explicit LinearOperator(const PlanRequest& request)
      : math_(request.backend.math()),
        rows_per_sample_(request.node().input.area()),
        inputs_(request.node().input.channels),
        outputs_(request.node().output.channels),
        fuses_relu_(request.fuses("relu")) {}

  void forward(const Operands& operands) override {
    float* output = floats(operands.output());
    const float* bias = operands.parameters[1].address();
    math_.gemm(input(operands), weights(operands).transpose(), {output, outputs_});
    parallel_for(rows(operands), outputs_, [&](auto part) {
      for (std::int64_t sample = part.begin; sample < part.end; ++sample) {
        float* row = output + sample * outputs_;
        for (std::int64_t index = 0; index < outputs_; ++index) {
          const float value = row[index] + bias[index];
          row[index] = fuses_relu_ ? relu(value) : value;
        }
      }
    });
  }

  void backward(const Operands& operands) override {
    float* gradient = floats(operands.output_gradient());
    if (fuses_relu_) {
      const float* output = floats(operands.output());
      for_each_element(rows(operands) * outputs_, [=](std::int64_t index) {
        gradient[index] = relu_gradient(output[index], gradient[index]);
      });
    }
    const Matrix gradients{gradient, rows(operands), outputs_};
    if (const auto bias = operands.parameter_gradients[1]; !bias.empty()) {
      math_.sum_rows(gradients, bias.address());
    }
    if (const auto weight = operands.parameter_gradients[0]; !weight.empty()) {
      math_.gemm(gradients.transpose(), input(operands), {weight.address(), inputs_});
    }
    if (!operands.input_gradient().empty()) {
      math_.gemm(gradients, weights(operands), {floats(operands.input_gradient()), inputs_});
    }
  }

 private:
  std::int64_t rows(const Operands& operands) const { return operands.samples * rows_per_sample_; }
  Matrix input(const Operands& operands) const {
    return {floats(operands.input()), rows(operands), inputs_};
  }
  Matrix weights(const Operands& operands) const {
    return {operands.parameters[0].address(), outputs_, inputs_};
  }

  MathKernels& math_;
  std::int64_t rows_per_sample_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  bool fuses_relu_;
};

/// Runs a linear layer on floats where activations are bf16. They are small beside its weights.
class WidenedLinear final : public Operator {
 public:
  WidenedLinear(const PlanRequest& request, Scratch& scratch)
      : linear_(request),
        inputs_(request.node().input.count()),
        outputs_(request.node().output.count()),
        scratch_(scratch) {
    scratch.reserve(2 * sizeof(float) * request.capacity * (inputs_ + outputs_));
  }

  void forward(const Operands& operands) override {
    lay_out(operands);
    convert(values_in<BFloat16>(operands.input()), operands.samples * inputs_,
            floats(wide_.input()));
    linear_.forward(wide_);
    convert(floats(wide_.outputs.front()), operands.samples * outputs_,
            values_in<BFloat16>(operands.output()));
  }

  void backward(const Operands& operands) override {
    lay_out(operands);
    const std::int64_t inputs = operands.samples * inputs_;
    const std::int64_t outputs = operands.samples * outputs_;
    if (!operands.parameter_gradients[0].empty()) {
      convert(values_in<BFloat16>(operands.input()), inputs, floats(wide_.input()));
    }
    convert(values_in<BFloat16>(operands.output()), outputs, floats(wide_.outputs.front()));
    convert(values_in<BFloat16>(operands.output_gradient()), outputs,
            floats(wide_.output_gradients.front()));
    linear_.backward(wide_);
    if (operands.input_gradient().empty()) return;
    convert(floats(wide_.input_gradient()), inputs, values_in<BFloat16>(operands.input_gradient()));
  }

 private:
  void lay_out(const Operands& operands) {
    wide_ = operands;
    auto* next = scratch_.as<std::byte>();
    const auto place = [&](Activations& wide, std::int64_t width) {
      if (wide.empty()) return;
      wide = {next, sizeof(float) * operands.samples * width};
      next += wide.size();
    };
    place(wide_.inputs.front(), inputs_);
    place(wide_.outputs.front(), outputs_);
    place(wide_.input_gradients.front(), inputs_);
    place(wide_.output_gradients.front(), outputs_);
  }

  LinearOperator linear_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  Scratch& scratch_;
  Operands wide_;
};

}  // namespace

Plan plan_linear(Workspace& workspace, const PlanRequest& request) {
  if (workspace.stored != Precision::fp32) {
    return skip_frozen_weight(
        request, {std::make_unique<WidenedLinear>(request, workspace.activations), true, true});
  }
  return skip_frozen_weight(request, {.implementation = std::make_unique<LinearOperator>(request),
                                      .saves_input = true,
                                      .saves_output = request.fuses("relu")});
}

}  // namespace roundel::nn::cpu
