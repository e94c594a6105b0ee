#include "train/metrics/health.hpp"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "train/launch/agreement.hpp"

namespace roundel::train {

void HealthCheck::check_steps(const nn::StepState& state, std::int64_t steps) {
  constexpr std::int64_t most_failures = 10;
  if (state.failures_in_a_row >= most_failures || 2 * state.failures_in_a_row > settings_.steps) {
    require_finite(NAN, "the loss", steps);
  }
  // With a loss scale, skipping a step now and then is how it finds its level.
  if (state.updates == steps || settings_.optimizer.scales_loss || std::exchange(warned_, true))
    return;
  if (context_.rank() != 0) return;
  warn(context_,
       fmt::format("skipped {} of the first {} steps, for want of a sample or a finite loss. "
                   "summary.json will count them all",
                   steps - state.updates, steps));
}

void HealthCheck::require_finite(double value, const char* what, std::int64_t steps) {
  if (std::isfinite(value)) return;
  end(fmt::format("{} is not finite by step {}, so no model was saved. Try a --lr below {:g}, a "
                  "longer --warmup-epochs{} or --clip-norm, and check the data for NaN or very "
                  "large values",
                  what, steps, settings_.schedule.peak_rate,
                  settings_.precision == nn::Precision::fp16 ? ", --dtype bf16" : ""),
      status_failed);
}

void HealthCheck::check_corruption(const Score& score, const data::Dataset& dataset) {
  if (100 * score.corrupt <= dataset.size()) return;
  end(fmt::format("{}: at least {} of its {} samples are corrupt, which is more than 1%. The "
                  "warnings above name them",
                  dataset.source(), score.corrupt, dataset.size()),
      status_bad_input);
}

void HealthCheck::end(const std::string& message, int status) {
  // An exchange that failed on the GPU leaves any values. Then this throws the real cause.
  context_.barrier("ill health");
  if (context_.rank() == 0) print_error(message);
  throw JobEnded{status};
}

}  // namespace roundel::train
