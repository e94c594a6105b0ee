// The hyperbolic tangent.
#pragma once

#include "nn/maths/exponential.hpp"

namespace roundel::nn::activations {

struct Tanh {
  static constexpr const char* name = "tanh";
  /// If this is false, backward() is given the input instead.
  static constexpr bool saves_output = true;

  ROUNDEL_HOST_DEVICE static float forward(float input) { return hyperbolic_tangent(input); }
  ROUNDEL_HOST_DEVICE static float backward(float output, float gradient) {
    return gradient * (1 - output * output);
  }
};

}  // namespace roundel::nn::activations
