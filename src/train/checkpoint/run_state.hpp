// Everything that a run needs in order to resume, except its tensors. The order of the data, the
// schedule and all random numbers follow from the step and the flags, so they are not stored.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "nn/maths/grad_scaler.hpp"
#include "roundel/profile.hpp"
#include "train/config/resolved_config.hpp"
#include "train/config/resume.hpp"
#include "train/metrics/metrics_log.hpp"

namespace roundel::train {

/// The sums from the start of the run up to some step. An interval is the difference of two.
struct Totals {
  Score score;
  double step_seconds = 0;
};

struct RunState : SavedSettings {
  ResolvedConfig config;  ///< It is empty in the checkpoints of earlier releases.
  CorruptProbes corrupt_probes;
  std::int64_t schedule_steps = 0;
  std::string vocabulary;  ///< Empty unless the task has one.

  std::int64_t step = 0;    ///< The steps done, including those that were skipped.
  nn::StepState optimizer;  ///< Its own totals are not stored, since `totals` holds them.
  double seconds = 0;
  Totals totals;
  Totals recorded;     ///< The totals at the last "steps" line of metrics.jsonl.
  Totals epoch_start;  ///< The totals after the last epoch that was validated and reported.
  Report last_epoch;
  HeldLines held_metrics;
  double best_validation_loss = -1;  ///< Negative before the first validation.
  std::int64_t epochs_since_best = 0;
  /// These two medians are for the summary, and are set only where a job stops or ends.
  double samples_per_second = 0;
  PhaseTimes step_times;

  void track_best_loss(double loss) {
    const bool is_best = best_validation_loss < 0 || loss < best_validation_loss;
    if (is_best) best_validation_loss = loss;
    epochs_since_best = is_best ? 0 : epochs_since_best + 1;
  }
  /// Tells whether an epoch ends at this step, and has been validated and reported.
  bool epoch_is_closed() const {
    return step > 0 && epoch_start.score.samples == totals.score.samples;
  }
  /// Returns the score of the weights at this very step. It has no samples if none was taken.
  Score validation() const { return last_epoch.step == step ? last_epoch.validation : Score{}; }
};

/// These two define the checkpoint format. Reading ignores fields that it does not know.
void to_json(nlohmann::ordered_json& json, const RunState& state);
void from_json(const nlohmann::ordered_json& json, RunState& state);

/// Returns the JSON as text, in which bytes that are not UTF-8 are replaced.
std::string dump_record(const nlohmann::ordered_json& json);

}  // namespace roundel::train
