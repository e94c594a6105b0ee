// What goes into OUT/config.toml: the settings from which --config repeats a run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "roundel/context.hpp"
#include "train/config/resume.hpp"

namespace roundel::train {

/// Checkpoints carry this, so that a resumed job knows how the run began.
struct ResolvedConfig {
  /// The latest job's settings by flag, as UTF-8. The few other keys describe the job.
  FlagValues values;
  /// These sentences say why a repeat may differ from the run.
  std::vector<std::string> history;
};

/// What affects the rounding of a job, and follows from how it was launched.
struct JobShape {
  int ranks = 1;
  std::optional<int> threads = {};  ///< This is empty if the ranks have different numbers.
  bool is_on_gpus = false;
};

/// Every rank must call this, with its own number of threads.
JobShape describe_job(Context& context, int threads);

/// Records the settings of a job that starts at `step`, and any change from those of the last job.
void update_config(ResolvedConfig& config, const Settings& settings, const JobShape& job,
                   std::int64_t step);

std::string config_text(const ResolvedConfig& config);
/// Whether config_text() returned exactly this text for some run.
bool is_unedited_config(const std::string& text);

}  // namespace roundel::train
