// The figures that a run reports, on the display and in its files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "roundel/profile.hpp"
#include "train/tasks/task.hpp"

namespace roundel::train {

/// A stretch of training that ended at `step`.
struct Report {
  std::int64_t step = 0;
  std::int64_t epoch = 0;  ///< From 1; 0 before any step.
  double seconds = 0;      ///< Since training began.
  double rate = 0;
  double samples_per_second = 0;
  Score training;
  Score validation;  ///< Of no samples if there was none.
};

/// How saving has gone since the job started.
struct SavingFigures {
  std::int64_t written = 0;
  std::int64_t failed = 0;
  double longest_pause = 0;  ///< Seconds for which training stood still.
  double longest_write = 0;  ///< Seconds in the background.
};

struct BucketFigures {
  std::size_t bytes = 0;
  double ready = 0;  ///< Seconds of a step's computation until its last gradient is written.
};

struct Summary {
  std::string model;
  std::string device;
  std::string gpu_path;  ///< Empty on the CPU.
  std::string precision;
  std::string exchange;  ///< Its flags; empty for the plain one.
  bool tf32 = false;
  bool nondeterministic = false;
  std::vector<Metric> task_metrics;
  int ranks = 0;
  int nodes = 0;
  int threads = 0;
  std::int64_t global_batch = 0;
  std::uint64_t seed = 0;
  Report last_epoch;
  double samples_per_second = 0;
  PhaseTimes step_times;
  std::vector<BucketFigures> buckets;
  double peak_rss_mib = 0;
  std::int64_t first_step = 0;  ///< Of this job: above 0 if it resumed.
  SavingFigures saving;
  std::int64_t skipped_steps = 0;
  float loss_scale = 1;
  bool stopped_early = false;
  std::string learning_warning;  ///< Empty unless the model does no better than chance.
};

}  // namespace roundel::train
