// The figures that a run reports, on the display and in its files.
#pragma once

#include <cstddef>
#include <cstdint>

#include "train/tasks/score.hpp"

namespace roundel::train {

/// The results of an interval of training that ended at `step`.
struct Report {
  std::int64_t step = 0;
  std::int64_t epoch = 0;  ///< Epochs count from 1. This is 0 before the first step.
  double seconds = 0;      ///< The time since training began, over all jobs of the run.
  double learning_rate = 0;
  double samples_per_second = 0;
  Score training;
  Score validation;  ///< This has no samples if the interval did not end with a validation.
};

/// What this job's checkpoints have cost.
struct CheckpointStats {
  std::int64_t written = 0;
  std::int64_t failed = 0;
  double longest_pause = 0;  ///< The seconds for which training stood still.
  double longest_write = 0;  ///< The seconds that a write took in the background.
};

struct BucketTiming {
  std::size_t bytes = 0;
  double ready = 0;  ///< The median seconds of computation until its last gradient is written.
};

}  // namespace roundel::train
