// The end-of-run report: summary.json, and the flags that its bottleneck analysis may advise.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "roundel/profile.hpp"
#include "train/config/settings.hpp"
#include "train/metrics/metrics_log.hpp"
#include "train/metrics/step_timer.hpp"

namespace roundel::train {

/// What this job's checkpoints have cost.
struct CheckpointStats {
  std::int64_t written = 0;
  std::int64_t failed = 0;
  double longest_pause = 0;  ///< The seconds for which training stood still.
  double longest_write = 0;  ///< The seconds that a write took in the background.
};

/// A job's figures. The banner shows the first group, and the second is filled in at the end.
struct Summary {
  const Settings& settings;
  const TaskData& task_data;
  std::string device;
  GpuPath gpu_path;  ///< This is `automatic` on the CPU.
  bool tf32;
  int ranks;
  int nodes;
  int threads;
  std::int64_t first_step;  ///< The step that this job resumed from, or 0.

  Report last_epoch = {};
  double samples_per_second = 0;
  PhaseTimes step_times = {};
  std::vector<BucketTiming> buckets = {};
  double peak_rss_mib = 0;
  CheckpointStats checkpoints = {};
  std::int64_t skipped_steps = 0;
  float loss_scale = 1;
  bool stopped_early = false;
  std::string learning_warning = {};  ///< Empty unless the model does no better than chance.
};

/// The file appears whole or not at all. Throws std::system_error.
void write_summary(const std::string& path, const Summary& summary, const Profile& profile);

/// Chooses the flags to advise: those that are not in use yet, and can be combined with those that
/// are.
Remedies remedies_for(const Flags& flags, const Settings& settings, const TaskData& task_data);

}  // namespace roundel::train
