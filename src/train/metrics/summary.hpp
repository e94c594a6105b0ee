// The end-of-run report: summary.json, and the flags that its bottleneck analysis may advise.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "roundel/profile.hpp"
#include "train/config/settings.hpp"
#include "train/config/table/flags.hpp"
#include "train/metrics/reports.hpp"
#include "train/tasks/task.hpp"

namespace roundel::train {

struct Summary {
  // These fields are known when the job starts, and the banner shows them.
  std::string model;
  std::string device;
  std::string gpu_path;  ///< Empty on the CPU.
  std::string precision;
  std::string exchange;  ///< The flags of the exchange method. Empty for a plain allreduce.
  bool tf32 = false;
  bool nondeterministic = false;
  int ranks = 0;
  int nodes = 0;
  int threads = 0;
  std::int64_t global_batch = 0;
  std::uint64_t seed = 0;
  std::int64_t first_step = 0;  ///< The step that this job resumed from, or 0.

  // These fields are filled in when it ends.
  Report last_epoch;
  std::vector<Metric> task_metrics;  ///< What Task::summary_metrics() returns.
  double samples_per_second = 0;
  PhaseTimes step_times;
  std::vector<BucketTiming> buckets;
  double peak_rss_mib = 0;
  CheckpointStats checkpoints;
  std::int64_t skipped_steps = 0;
  float loss_scale = 1;
  bool stopped_early = false;
  std::string learning_warning;  ///< Empty unless the model does no better than chance.
};

/// The file appears whole or not at all. Throws std::system_error.
void write_summary(const std::string& path, const Summary& summary, const Profile& profile,
                   const Task& task);

/// Chooses the flags to advise: those that are not in use yet, and can be combined with those that
/// are.
Remedies remedies_for(const Flags& flags, const Settings& settings, const TaskData& task_data);

}  // namespace roundel::train
