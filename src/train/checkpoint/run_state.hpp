// All that a run needs in order to go on, except its tensors. The order of the data, the schedule
// and all randomness follow from the step and the flags.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "nn/backend/step_state.hpp"
#include "train/metrics/reports.hpp"

namespace roundel::train {

/// The running totals at some step.
struct Mark {
  Score score;
  double step_seconds = 0;
};

/// By flag. A flag that takes no value has an empty one.
using FlagValues = std::map<std::string, std::string>;

struct RunState {
  FlagValues flags;  ///< As resolved.
  FlagValues data;   ///< The identities of --data and --val-data.
  /// By the same flags, the samples that those identities leave out because they were corrupt.
  std::map<std::string, std::vector<std::int64_t>> corrupt_probes;
  std::int64_t schedule_steps = 0;
  std::string vocabulary;  ///< Of a model of dialogues.

  std::int64_t step = 0;    ///< Steps done, skipped ones too.
  nn::StepState optimizer;  ///< Its totals are not kept: they are those below.
  double seconds = 0;
  Mark totals;
  Mark recorded;     ///< At the last line of kind "steps" in the metrics.
  Mark epoch_start;  ///< At the end of the last whole epoch that has been validated and reported.
  Report last_epoch;
  double best_validation_loss = -1;  ///< Negative before the first.
  std::int64_t epochs_since_best = 0;
  /// Medians for the summary, if the run stopped or ended here.
  double samples_per_second = 0;
  PhaseTimes step_times;

  /// Whether a whole epoch ends at this step, and nothing is left to do about it.
  bool epoch_is_closed() const {
    return step > 0 && epoch_start.score.samples == totals.score.samples;
  }
  /// Of the weights at this very step. Of no samples if they have not been validated.
  Score validation() const { return last_epoch.step == step ? last_epoch.validation : Score{}; }
};

/// These spell out the checkpoint format. Reading ignores fields that it does not know.
void to_json(nlohmann::ordered_json& json, const RunState& state);
void from_json(const nlohmann::ordered_json& json, RunState& state);

/// As text, in which bytes that are not UTF-8 are replaced.
std::string dump_record(const nlohmann::ordered_json& json);

/// For sending to other ranks.
std::string encode(const RunState& state);
RunState decode_run_state(const std::string& text);

}  // namespace roundel::train
