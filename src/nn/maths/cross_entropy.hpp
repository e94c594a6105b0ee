// Softmax cross-entropy with label smoothing, on one row of logits.
#pragma once

#include <cmath>

#include "base/portable.hpp"
#include "nn/maths/exponential.hpp"

namespace roundel::nn {

struct RowLoss {
  float loss;
  bool correct;
  bool in_top_five;
};

struct Target {
  int label;
  float smoothing;  ///< The share of the target that is spread over all classes.
};

/// Reductions over one row of logits.
struct SoftmaxSums {
  float largest;
  float exponentials;  ///< The sum of exp(logit - largest).
  float shortfalls;    ///< The sum of (largest - logit).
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
