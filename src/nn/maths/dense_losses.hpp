// The losses that have a target for each output, for host and device. Each is PyTorch's mean.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.hpp"
#include "nn/maths/exponential.hpp"
#include "nn/maths/grad_scaler.hpp"

namespace roundel::nn {

enum class Loss : std::uint8_t { cross_entropy, bce, mse };

/// This is binary_cross_entropy_with_logits, in the form that cannot overflow.
ROUNDEL_HOST_DEVICE inline float binary_cross_entropy(float logit, float target) {
  return (logit > 0 ? logit : 0.0F) - logit * target + log1pf(exponential(-fabsf(logit)));
}

ROUNDEL_HOST_DEVICE inline bool is_positive_target(float target) { return target >= 0.5F; }

/// A TransformerTask that writes each row's gradient and its `total_count` totals:
///
///   Loss            total_correct               total_in_top_five
///   cross_entropy   as with the likeliest target for a label
///   bce             the share of right outputs  the share of true positives
///   mse             the mean absolute error     0
struct DenseLossRows {
  int width;
  Loss loss;
  const void* outputs;
  const float* targets;
  float smoothing;  ///< Only cross-entropy has it.
  float scale;
  const float* loss_scale;  ///< Null without loss scaling.
  void* gradient;           ///< Null when evaluating.
  float* totals;

  template <class Element, class Team>
  ROUNDEL_HOST_DEVICE void run(std::int64_t row, Team team) const {
    const auto* own = static_cast<const Element*>(outputs) + row * width;
    const auto output = [&](int at) { return static_cast<float>(own[at]); };
    const float* target = targets + row * width;
    const float share = 1.0F / static_cast<float>(width);
    const auto mean = [&](auto term) { return share * team.sum(width, term); };
    const auto write_gradient = [&](auto derivative) {
      if (gradient == nullptr) return;
      const float factor = loss_scale != nullptr ? scale * *loss_scale : scale;
      auto* written = static_cast<Element*>(gradient) + row * width;
      team.each(width,
                [&](int at) { written[at] = static_cast<Element>(factor * derivative(at)); });
    };

    float sums[total_count] = {0, 0, 0, 1};
    if (loss == Loss::mse) {
      const auto error = [&](int at) { return output(at) - target[at]; };
      sums[total_loss] = mean([&](int at) { return error(at) * error(at); });
      sums[total_correct] = mean([&](int at) { return fabsf(error(at)); });
      write_gradient([&](int at) { return 2 * share * error(at); });
    } else if (loss == Loss::bce) {
      const auto is_right = [&](int at) {
        return (output(at) > 0) == is_positive_target(target[at]) ? 1.0F : 0.0F;
      };
      sums[total_loss] = mean([&](int at) { return binary_cross_entropy(output(at), target[at]); });
      sums[total_correct] = mean(is_right);
      sums[total_in_top_five] = mean([&](int at) { return output(at) > 0 ? is_right(at) : 0.0F; });
      write_gradient([&](int at) { return share * (sigmoid(output(at)) - target[at]); });
    } else {
      const float largest = team.max(width, output);
      const auto power = [&](int at) { return exponential(output(at) - largest); };
      const auto wanted = [&](int at) { return (1 - smoothing) * target[at] + smoothing * share; };
      const float powers = team.sum(width, power);
      sums[total_loss] = logf(powers) + team.sum(width, [&](int at) {
        return wanted(at) * (largest - output(at));
      });
      const float likeliest = team.max(width, [&](int at) { return target[at]; });
      const float labelled =
          team.max(width, [&](int at) { return target[at] == likeliest ? output(at) : -INFINITY; });
      const float ahead =
          team.sum(width, [&](int at) { return output(at) <= labelled ? 0.0F : 1.0F; });
      sums[total_correct] = ahead == 0 ? 1.0F : 0.0F;
      sums[total_in_top_five] = ahead < 5 ? 1.0F : 0.0F;
      write_gradient([&](int at) { return power(at) / powers - wanted(at); });
    }
    team.each(total_count, [&](int at) { totals[row * total_count + at] = sums[at]; });
  }
};

}  // namespace roundel::nn
