// The logistic function.
#pragma once

#include "nn/maths/exponential.hpp"

namespace roundel::nn::activations {

struct Sigmoid {
  static constexpr const char* name = "sigmoid";
  /// If this is false, backward() is given the input instead.
  static constexpr bool saves_output = true;

  ROUNDEL_HOST_DEVICE static float forward(float input) { return sigmoid(input); }
  ROUNDEL_HOST_DEVICE static float backward(float output, float gradient) {
    return gradient * output * (1 - output);
  }
};

}  // namespace roundel::nn::activations
