// Convolutions that are made of GEMMs. This base class adds the bias.
#pragma once

#include "nn/cpu/operators.hpp"

namespace roundel::nn::cpu {

class GemmConvolution : public Operator {
 public:
  GemmConvolution(MathKernels& math, const Node& node)
      : math_(math),
        layer_(node.attributes<Convolution>()),
        input_(node.input),
        output_(node.output) {}

  void forward(const Operands& operands) final {
    convolve(operands);
    if (!layer_.bias) return;
    math_.run(
        operands.samples * output_.area(), output_.channels,
        AddRow{output_.channels, operands.parameters[1].address(), floats(operands.output())});
  }

  void backward(const Operands& operands) final {
    write_gradients(operands);
    if (!layer_.bias || operands.parameter_gradients[1].empty()) return;
    math_.sum_rows(
        {floats(operands.output_gradient()), operands.samples * output_.area(), output_.channels},
        operands.parameter_gradients[1].address());
  }

 protected:
  virtual void convolve(const Operands& operands) = 0;
  /// Writes the gradients of the weights and of the input, as far as they are needed.
  virtual void write_gradients(const Operands& operands) = 0;

  MathKernels& math_;
  Convolution layer_;
  SampleShape input_;
  SampleShape output_;
};

bool suits_winograd(const Node& node);
std::unique_ptr<Operator> make_winograd_convolution(MathKernels& math, const Node& node,
                                                    Workspace& workspace);

bool suits_im2col(const Node& node);
std::unique_ptr<Operator> make_im2col_convolution(MathKernels& math, const Node& node,
                                                  Workspace& workspace);

}  // namespace roundel::nn::cpu
