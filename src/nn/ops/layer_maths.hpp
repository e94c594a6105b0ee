// What the layers and the loss do to one element or one row, for host and device.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.hpp"
#include "nn/backend/exponential.hpp"
#include "nn/graph/random.hpp"

namespace roundel::nn {

ROUNDEL_HOST_DEVICE inline float pixel_value(std::uint8_t pixel) {
  return static_cast<float>(pixel) / 255.0F;
}

ROUNDEL_HOST_DEVICE inline float photo_value(std::uint8_t pixel, int channel) {
  const float mean = channel == 0 ? 0.485F : channel == 1 ? 0.456F : 0.406F;
  const float deviation = channel == 0 ? 0.229F : channel == 1 ? 0.224F : 0.225F;
  return (pixel_value(pixel) - mean) / deviation;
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

struct RowLoss {
  float loss;
  bool correct;
  bool in_top_five;
};

struct Target {
  int label;
  float smoothing;  ///< The share of the target that is spread over all classes.
};

/// Over one sample's logits.
struct SoftmaxSums {
  float largest;
  float exponentials;  ///< Of each logit less the largest.
  float shortfalls;    ///< The largest less each logit.
  int ahead;           ///< How many outrank the labelled one.
};

/// Of equal logits the first wins, as in argmax.
ROUNDEL_HOST_DEVICE inline bool outranks(float logit, int index, float labelled, int label) {
  return !(index < label ? logit < labelled : logit <= labelled);
}

ROUNDEL_HOST_DEVICE inline RowLoss loss_of(const SoftmaxSums& sums, float labelled, int classes,
                                           Target target) {
  const float spread = target.smoothing / static_cast<float>(classes);
  const float kept = 1.0F - target.smoothing;
  return {logf(sums.exponentials) + kept * (sums.largest - labelled) + spread * sums.shortfalls,
          sums.ahead == 0, sums.ahead < 5};
}

ROUNDEL_HOST_DEVICE inline float logit_gradient(SoftmaxSums sums, float logit, int index,
                                                int classes, Target target) {
  const float spread = target.smoothing / static_cast<float>(classes);
  const float kept = 1.0F - target.smoothing;
  const float excess = exponential(logit - sums.largest) / sums.exponentials - spread;
  return index == target.label ? excess - kept : excess;
}

/// Softmax cross-entropy of one sample. Writes `scale` times its gradient unless that is null.
ROUNDEL_HOST_DEVICE inline RowLoss row_loss(const float* logits, int classes, Target target,
                                            float scale, float* gradient) {
  const float labelled = logits[target.label];
  SoftmaxSums sums{labelled, 0, 0, 0};
  for (int index = 0; index < classes; ++index) {
    const float logit = logits[index];
    sums.largest = logit > sums.largest ? logit : sums.largest;
    sums.ahead += outranks(logit, index, labelled, target.label) ? 1 : 0;
  }
  for (int index = 0; index < classes; ++index) {
    sums.exponentials += exponential(logits[index] - sums.largest);
    sums.shortfalls += sums.largest - logits[index];
  }
  if (gradient != nullptr) {
    for (int index = 0; index < classes; ++index) {
      gradient[index] = scale * logit_gradient(sums, logits[index], index, classes, target);
    }
  }
  return loss_of(sums, labelled, classes, target);
}

}  // namespace roundel::nn
