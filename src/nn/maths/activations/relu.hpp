// The rectified linear unit. Fused kernels use the same two formulas.
#pragma once

#include "nn/maths/elements.hpp"

namespace roundel::nn::activations {

struct Relu {
  static constexpr const char* name = "relu";
  /// If this is false, backward() is given the input instead.
  static constexpr bool saves_output = true;

  ROUNDEL_HOST_DEVICE static float forward(float input) { return relu(input); }
  ROUNDEL_HOST_DEVICE static float backward(float output, float gradient) {
    return relu_gradient(output, gradient);
  }
};

}  // namespace roundel::nn::activations
