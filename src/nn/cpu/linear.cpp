// A dense layer, with the ReLU after it if there is one. oneDNN's matrix product reads and writes
// PyTorch's layout directly.
#include "nn/cpu/operators.hpp"
#include "nn/cpu/stored_values.hpp"
#include "nn/ops/layer_maths.hpp"

namespace roundel::nn::onednn {
namespace {

class Dense final : public Operator {
 public:
  Dense(RowKernels& maths, const Node& node, bool rectified)
      : maths_(maths),
        inputs_(node.input.channels),
        outputs_(node.output.channels),
        rectified_(rectified) {}

  void forward(const Operands& operands) override {
    float* output = floats(operands.output);
    const float* bias = operands.parameters[1].address();
    maths_.multiply(input(operands), weights(operands).transpose(), {output, outputs_});
    parallel_for(operands.samples, outputs_, [&](auto part) {
      for (std::int64_t sample = part.begin; sample < part.end; ++sample) {
        float* row = output + sample * outputs_;
        for (std::int64_t index = 0; index < outputs_; ++index) {
          const float value = row[index] + bias[index];
          row[index] = rectified_ ? relu(value) : value;
        }
      }
    });
  }

  void backward(const Operands& operands) override {
    float* gradient = floats(operands.output_gradient);
    if (rectified_) {
      const float* output = floats(operands.output);
      for_each_element(operands.samples * outputs_, [=](std::int64_t index) {
        gradient[index] = relu_gradient(output[index], gradient[index]);
      });
    }
    const Matrix gradients{gradient, operands.samples, outputs_};
    maths_.sum_rows(gradients, operands.parameter_gradients[1].address());
    maths_.multiply(gradients.transpose(), input(operands),
                    {operands.parameter_gradients[0].address(), inputs_});
    if (!operands.input_gradient().empty()) {
      maths_.multiply(gradients, weights(operands), {floats(operands.input_gradient()), inputs_});
    }
  }

 private:
  Matrix input(const Operands& operands) const {
    return {floats(operands.input()), operands.samples, inputs_};
  }
  Matrix weights(const Operands& operands) const {
    return {operands.parameters[0].address(), outputs_, inputs_};
  }

  RowKernels& maths_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  bool rectified_;
};

/// Runs a dense layer on floats where activations are bf16. They are small beside its weights.
class WidenedDense final : public Operator {
 public:
  WidenedDense(Dense dense, const PlanRequest& request, Scratch& scratch)
      : dense_(std::move(dense)),
        inputs_(request.node().input.channels),
        outputs_(request.node().output.channels),
        scratch_(scratch) {
    scratch.reserve(2 * sizeof(float) * request.capacity * (inputs_ + outputs_));
  }

  void forward(const Operands& operands) override {
    lay_out(operands);
    convert(values_in<BFloat16>(operands.input()), operands.samples * inputs_,
            floats(wide_.input()));
    dense_.forward(wide_);
    convert(floats(wide_.output), operands.samples * outputs_,
            values_in<BFloat16>(operands.output));
  }

  void backward(const Operands& operands) override {
    lay_out(operands);
    const std::int64_t inputs = operands.samples * inputs_;
    const std::int64_t outputs = operands.samples * outputs_;
    convert(values_in<BFloat16>(operands.input()), inputs, floats(wide_.input()));
    convert(values_in<BFloat16>(operands.output), outputs, floats(wide_.output));
    convert(values_in<BFloat16>(operands.output_gradient), outputs, floats(wide_.output_gradient));
    dense_.backward(wide_);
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
    place(wide_.output, outputs_);
    place(wide_.input_gradients.front(), inputs_);
    place(wide_.output_gradient, outputs_);
  }

  Dense dense_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  Scratch& scratch_;
  Operands wide_;
};

}  // namespace

Plan plan_linear(RowKernels& maths, const PlanRequest& request, Workspace& workspace) {
  const bool rectified = request.follower<Relu>(1) != nullptr;
  const std::size_t node_count = rectified ? 2 : 1;
  const Dense dense(maths, request.node(), rectified);
  if (workspace.stored == Precision::fp32) return {std::make_unique<Dense>(dense), node_count};
  return {std::make_unique<WidenedDense>(dense, request, workspace.activations), node_count};
}

}  // namespace roundel::nn::onednn
