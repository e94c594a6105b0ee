// What the input conversion, ReLU, max-pooling and dropout do to one element.
#pragma once

#include <cstdint>

#include "base/portable.hpp"
#include "nn/graph/normalization.hpp"
#include "nn/graph/random.hpp"

namespace roundel::nn {

ROUNDEL_HOST_DEVICE inline float pixel_value(std::uint8_t pixel) {
  return static_cast<float>(pixel) / 255.0F;
}

ROUNDEL_HOST_DEVICE inline float photo_value(std::uint8_t pixel, int channel,
                                             const Normalization& scale) {
  const auto of_channel = [&](const float* values) {
    return channel == 0 ? values[0] : channel == 1 ? values[1] : values[2];
  };
  return (pixel_value(pixel) - of_channel(scale.mean)) / of_channel(scale.deviation);
}

/// Passes NaN on, so that a run that diverges shows it in the loss.
ROUNDEL_HOST_DEVICE inline float relu(float value) { return value < 0.0F ? 0.0F : value; }

ROUNDEL_HOST_DEVICE inline float relu_gradient(float output, float output_gradient) {
  return output > 0.0F ? output_gradient : 0.0F;
}

/// Max-pooling keeps the first of equal values, as PyTorch does, and passes NaN on.
ROUNDEL_HOST_DEVICE inline bool replaces_maximum(float value, float maximum) {
  return (static_cast<int>(value > maximum) | static_cast<int>(value != value)) != 0;
}

/// The key of one sample's mask in one dropout layer. `sample` is its position in the data set.
ROUNDEL_HOST_DEVICE inline std::uint64_t dropout_key(std::uint64_t epoch_key, int layer,
                                                     std::int64_t sample) {
  return random_bits(random_bits(epoch_key, static_cast<std::uint64_t>(layer)),
                     static_cast<std::uint64_t>(sample));
}

/// What dropout multiplies an element by. Elements are numbered in channel, row, column order.
ROUNDEL_HOST_DEVICE inline float dropout_factor(std::uint64_t key, std::uint64_t element,
                                                float rate) {
  return random_uniform(key, element) < rate ? 0.0F : 1.0F / (1.0F - rate);
}

}  // namespace roundel::nn
