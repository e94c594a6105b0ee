// How a model trains unless flags say otherwise.
#pragma once

#include <cstdint>
#include <optional>

namespace roundel::nn {

enum class OptimizerKind : std::uint8_t { sgd, nesterov, adam, adamw };
enum class ScheduleKind : std::uint8_t { constant, step, cosine };

}  // namespace roundel::nn

namespace roundel::models {

/// The defaults suit small networks on small images.
struct Recipe {
  std::int64_t global_batch = 256;
  std::int64_t epochs = 10;
  nn::OptimizerKind optimizer = nn::OptimizerKind::nesterov;
  double sgd_rate = 0.1;  ///< For the recipe's batch.
  double adam_rate = 1e-3;
  double momentum = 0.9;
  double weight_decay = 5e-4;
  nn::ScheduleKind schedule = nn::ScheduleKind::cosine;
  double warmup_epochs = 0.5;
  double dropout = 0;  ///< A negative one leaves the rates to the model.
  /// Whether the rate of SGD grows with a larger batch. It always shrinks with a smaller one.
  bool rate_grows = false;
  /// Unless flags say how, a rank's share of a step is split into passes of at most this many.
  int most_in_a_pass = 1 << 30;
  std::optional<double> clip_norm = {};
  double beta2 = 0.999;       ///< Adam's.
  double min_rate_share = 0;  ///< The schedule ends at this share of the peak rate.
  std::int64_t steps = 0;     ///< Above 0, these two take the place of the epochs.
  std::int64_t warmup_steps = 0;
  /// Checkpoints are written from the model's own memory while training waits, not from a copy.
  bool streams_checkpoints = false;
  /// The default rate is this share of the above if it applies to a backbone of trained weights.
  double fine_tuning_share = 1;
};

}  // namespace roundel::models
