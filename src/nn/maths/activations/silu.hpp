// The sigmoid linear unit, which is also called swish.
#pragma once

#include "nn/maths/exponential.hpp"

namespace roundel::nn::activations {

struct Silu {
  static constexpr const char* name = "silu";
  /// If this is false, backward() is given the input instead.
  static constexpr bool saves_output = false;

  ROUNDEL_HOST_DEVICE static float forward(float input) { return input * sigmoid(input); }
  ROUNDEL_HOST_DEVICE static float backward(float input, float gradient) {
    const float gate = sigmoid(input);
    return gradient * gate * (1 + input * (1 - gate));
  }
};

}  // namespace roundel::nn::activations
