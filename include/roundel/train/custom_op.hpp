// A layer of your own: add it to a graph as nn::Custom{std::make_shared<YourLayer>()}.
#pragma once

#include <vector>

#include "roundel/train/graph.hpp"

namespace roundel::nn {

/// One batch. Activations are floats in sample, row, column, channel order.
struct LayerCall {
  int samples = 0;
  bool training = false;
  SampleShape input_extent;
  SampleShape output_extent;
  const float* input = nullptr;
  float* output = nullptr;  ///< The backward pass finds it as the forward pass left it.
  std::vector<const float*> parameters;

  // For the backward pass, which overwrites the last two.
  const float* output_gradient = nullptr;
  float* input_gradient = nullptr;  ///< Null if nothing needs it.
  std::vector<float*> parameter_gradients;

  /// Null on the CPU. On a GPU all those pointers are its memory, and work goes on this
  /// cudaStream_t.
  void* stream = nullptr;
};

/// It keeps nothing between calls, so one object can serve several places in a graph.
class CustomOp {
 public:
  using OwnLayer = CustomOp;  ///< Classes written for release 0.1.0 call their base this.

  virtual ~CustomOp() = default;

  virtual SampleShape output(const SampleShape& input) const { return input; }
  /// Their names are put after the layer's own and a dot.
  virtual std::vector<Parameter> parameters(const SampleShape& /*input*/) const { return {}; }
  virtual bool runs_on_gpus() const { return false; }

  virtual void forward(const LayerCall& call) const = 0;
  virtual void backward(const LayerCall& call) const = 0;
};

}  // namespace roundel::nn
