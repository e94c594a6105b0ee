// The grad scaler and clipping by norm: from a step's allreduced totals and gradients, they decide
// whether to apply it and with what factor. The state lives in the back end's memory, so the host
// never waits for the decision. All ranks have the same inputs, and so the same state.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.hpp"

namespace roundel::nn {

/// Positions in the totals of a batch. A target is a sample's label, or a token of its answer.
enum Total : std::uint8_t {
  total_loss,
  total_correct,
  total_in_top_five,
  total_targets,
  total_count
};

/// Adam's decay rates.
struct Betas {
  double first = 0.9;
  double second = 0.999;
};

constexpr float first_loss_scale = 65536.0F;
constexpr std::int64_t steps_before_doubling = 2000;

struct StepState {
  /// Multiplies the loss's gradient, to keep it within fp16's range. It comes first, so that its
  /// address is the state's.
  float loss_scale = 1.0F;
  std::int64_t steps_at_this_scale = 0;
  std::int64_t updates = 0;            ///< Steps that were applied.
  std::int64_t failures_in_a_row = 0;  ///< Non-finite steps that a lower loss scale cannot mend.
  double totals[total_count]{};        ///< Over all steps with a finite loss.
  std::int64_t targets_seen = 0;       ///< Over all steps.

  // The decision on the present step.
  bool applies = false;
  float to_mean = 1.0F;  ///< Turns what was exchanged into a mean over the targets that were there.
  float gradient_factor = 1.0F;         ///< Also removes the loss scale, and clips.
  float first_correction = 1.0F;        ///< Adam's 1 - beta1^t.
  float second_correction_root = 1.0F;  ///< Adam's sqrt(1 - beta2^t).
  float scale_change = 1.0F;            ///< The next loss scale over this step's.
};

struct StepRule {
  float sample_weight;  ///< What each target's gradient was multiplied by, besides the loss scale.
  float max_norm = INFINITY;
  bool scales_loss = false;
  float gain = 1.0F;           ///< Multiplies the gradients, but not the statistics.
  float squares_share = 1.0F;  ///< Turns the ranks' sum of squares into that of one gradient.
  Betas betas = {};

  ROUNDEL_HOST_DEVICE bool needs_norm() const { return scales_loss || max_norm < INFINITY; }
};

// NOLINTNEXTLINE(misc-redundant-expression): the difference is NaN unless the value is finite.
ROUNDEL_HOST_DEVICE inline bool is_finite(double value) { return value - value == 0; }

/// `sum_of_squares` is that of all gradients, or 0 if the rule does not need it. Clipping is
/// PyTorch's `clip_grad_norm_`, and the loss scale moves as in its `GradScaler`.
ROUNDEL_HOST_DEVICE inline void step_grad_scaler(const StepRule& rule, const float* totals,
                                                 double sum_of_squares, StepState& state) {
  const bool finite_loss = is_finite(totals[total_loss]);
  const bool finite = finite_loss && is_finite(sum_of_squares);
  state.targets_seen += static_cast<std::int64_t>(totals[total_targets]);
  for (int index = 0; finite_loss && index < total_count; ++index) {
    state.totals[index] += totals[index];
  }
  state.applies = finite && totals[total_targets] > 0;
  if (state.applies) {
    // Exactly 1 if as many targets came as were expected.
    state.to_mean = 1.0F / totals[total_targets] / rule.sample_weight;
    const float unscale = state.to_mean / state.loss_scale * rule.gain;
    const double clip =
        rule.max_norm / (sqrt(sum_of_squares * rule.squares_share) * unscale + 1e-6);
    state.gradient_factor = clip < 1 ? unscale * static_cast<float>(clip) : unscale;
    const auto updates = static_cast<double>(++state.updates);
    state.first_correction = static_cast<float>(1 - pow(rule.betas.first, updates));
    state.second_correction_root = static_cast<float>(sqrt(1 - pow(rule.betas.second, updates)));
  }
  const bool overflowed = rule.scales_loss && !finite && state.loss_scale > 1;
  state.failures_in_a_row = finite || (overflowed && finite_loss) ? 0 : state.failures_in_a_row + 1;
  const float used_scale = state.loss_scale;
  if (overflowed) {
    state.loss_scale /= 2;
    state.steps_at_this_scale = 0;
  } else if (rule.scales_loss && finite && ++state.steps_at_this_scale == steps_before_doubling) {
    if (state.loss_scale < 0x1p24F) state.loss_scale *= 2;
    state.steps_at_this_scale = 0;
  }
  state.scale_change = state.loss_scale / used_scale;
}

}  // namespace roundel::nn
