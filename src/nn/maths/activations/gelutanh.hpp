// GELU in GPT-2's approximation. Half of 1 + tanh(u) is sigmoid(2u), which costs less.
#pragma once

#include "nn/maths/exponential.hpp"

namespace roundel::nn::activations {

struct GeluTanh {
  static constexpr const char* name = "gelu_tanh";
  /// If this is false, backward() is given the input instead.
  static constexpr bool saves_output = false;

  static constexpr float linear = 1.5957691216F;  ///< 2 sqrt(2 / pi).
  static constexpr float cubic = linear * 0.044715F;

  ROUNDEL_HOST_DEVICE static float gate_of(float x) {
    return sigmoid(x * (linear + cubic * x * x));
  }
  ROUNDEL_HOST_DEVICE static float forward(float input) { return input * gate_of(input); }
  ROUNDEL_HOST_DEVICE static float backward(float input, float gradient) {
    const float gate = gate_of(input);
    return gradient * gate * (1 + input * (1 - gate) * (linear + 3 * cubic * input * input));
  }
};

}  // namespace roundel::nn::activations
