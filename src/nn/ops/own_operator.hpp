// Runs a user's layer, on any back end whose activations are floats.
#pragma once

#include <memory>

#include "nn/backend/kernels.hpp"
#include "roundel/train/own_layer.hpp"

namespace roundel::nn {

class OwnOperator final : public Operator {
 public:
  OwnOperator(const Kernels& kernels, const Node& node) : layer_(std::get<Own>(node.layer).layer) {
    call_.input_extent = node.input;
    call_.output_extent = node.output;
    call_.parameters.resize(node.parameter_count);
    call_.parameter_gradients.resize(node.parameter_count);
    call_.stream = kernels.stream();
  }

  void forward(const Operands& operands) override { layer_->forward(call_on(operands)); }
  void backward(const Operands& operands) override { layer_->backward(call_on(operands)); }

 private:
  const LayerCall& call_on(const Operands& operands) {
    call_.samples = operands.samples;
    call_.training = operands.training;
    call_.input = floats(operands.input());
    call_.output = floats(operands.output);
    call_.output_gradient = floats(operands.output_gradient);
    call_.input_gradient =
        operands.input_gradient().empty() ? nullptr : floats(operands.input_gradient());
    for (std::size_t index = 0; index < call_.parameters.size(); ++index) {
      call_.parameters[index] = operands.parameters[index].address();
      call_.parameter_gradients[index] = operands.parameter_gradients[index].address();
    }
    return call_;
  }

  std::shared_ptr<const OwnLayer> layer_;
  LayerCall call_;
};

}  // namespace roundel::nn
