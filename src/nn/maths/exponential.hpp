// e^x and the functions that are made of it. The host's has no call and no branch, so loops over it
// are vectorised; those over the C library's are not, short of -ffast-math.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.hpp"

namespace roundel::nn {

/// Good to two units in the last place. It levels off beyond -87 and 88, and passes NaN on.
ROUNDEL_HOST_DEVICE inline float exponential(float x) {
  x = x < -87.0F ? -87.0F : x;
  x = x > 88.0F ? 88.0F : x;
#ifdef __CUDA_ARCH__
  return expf(x);
#else
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to the whole number n and leaves it in the low bits.
  constexpr float rounder = 0x1.8p23F;
  const float shifted = x * 1.44269504F + rounder;
  const float n = shifted - rounder;
  const float r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
  float series = 1.0F / 5040;
  series = series * r + 1.0F / 720;
  series = series * r + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  return (series * r * r + r + 1.0F) *
         __builtin_bit_cast(float, (__builtin_bit_cast(std::uint32_t, shifted) + 127U) << 23);
#endif
}

ROUNDEL_HOST_DEVICE inline float sigmoid(float x) { return 1.0F / (1.0F + exponential(-x)); }

ROUNDEL_HOST_DEVICE inline float hyperbolic_tangent(float x) {
  // Near zero the first form would lose its digits to the subtraction.
  const float far = 1.0F - 2.0F / (1.0F + exponential(2.0F * x));
  const float square = x * x;
  const float near = x + x * square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
  return square < 0.04F ? near : far;
}

}  // namespace roundel::nn
