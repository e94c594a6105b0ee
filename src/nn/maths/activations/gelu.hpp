// The Gaussian error linear unit: the input times its normal distribution function.
#pragma once

#include "nn/maths/exponential.hpp"

namespace roundel::nn::activations {

struct Gelu {
  static constexpr const char* name = "gelu";
  /// If this is false, backward() is given the input instead.
  static constexpr bool saves_output = false;

  /// Formula 7.1.26 of Abramowitz and Stegun is good to 1e-7, and unlike erff() is vectorised.
  ROUNDEL_HOST_DEVICE static float distribution(float x) {
    const float t = 1.0F / (1.0F + 0.3275911F * 0.70710678F * fabsf(x));
    const float series =
        0.254829592F +
        t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)));
    const float tail = 0.5F * t * series * exponential(-0.5F * x * x);
    return x < 0 ? tail : 1.0F - tail;
  }
  ROUNDEL_HOST_DEVICE static float forward(float input) { return input * distribution(input); }
  ROUNDEL_HOST_DEVICE static float backward(float input, float gradient) {
    const float density = 0.39894228F * exponential(-0.5F * input * input);
    return gradient * (distribution(input) + input * density);
  }
};

}  // namespace roundel::nn::activations
