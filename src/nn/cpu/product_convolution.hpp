// Convolutions that are made of matrix products. This part adds the bias.
#pragma once

#include "nn/cpu/operators.hpp"

namespace roundel::nn::onednn {

class ProductConvolution : public Operator {
 public:
  ProductConvolution(RowKernels& maths, const Node& node)
      : maths_(maths),
        layer_(std::get<Convolution>(node.layer)),
        input_(node.input),
        output_(node.output) {}

  void forward(const Operands& operands) final {
    convolve(operands);
    if (!layer_.bias) return;
    maths_.run(operands.samples * output_.area(), output_.channels,
               AddRow{output_.channels, operands.parameters[1].address(), floats(operands.output)});
  }

  void backward(const Operands& operands) final {
    write_gradients(operands);
    if (!layer_.bias) return;
    maths_.sum_rows(
        {floats(operands.output_gradient), operands.samples * output_.area(), output_.channels},
        operands.parameter_gradients[1].address());
  }

 protected:
  virtual void convolve(const Operands& operands) = 0;
  /// Of the weights, and of the input if it has one.
  virtual void write_gradients(const Operands& operands) = 0;

  RowKernels& maths_;
  Convolution layer_;
  Extent input_;
  Extent output_;
};

bool suits_winograd(const Node& node);
std::unique_ptr<Operator> make_winograd_convolution(RowKernels& maths, const Node& node,
                                                    Workspace& workspace);

bool suits_patches(const Node& node);
std::unique_ptr<Operator> make_patch_convolution(RowKernels& maths, const Node& node,
                                                 Workspace& workspace);

}  // namespace roundel::nn::onednn
