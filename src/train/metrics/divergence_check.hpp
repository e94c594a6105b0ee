// Ends a run that has gone wrong: it has diverged, or its data is corrupt or has been overwritten.
#pragma once

#include <cstdint>
#include <future>
#include <string>

#include "data/loader/dataset.hpp"
#include "nn/maths/grad_scaler.hpp"
#include "roundel/context.hpp"
#include "train/config/settings.hpp"
#include "train/tasks/task.hpp"

namespace roundel::train {

class DivergenceCheck {
 public:
  DivergenceCheck(Context& context, const Settings& settings)
      : context_(context), settings_(settings) {}

  // Every rank must make the next three calls with the same values. Each call then either returns
  // on all ranks without any communication, or throws JobEnded on all.

  /// A step whose loss is not finite is only skipped, but many in a row mean divergence.
  void check_steps(const nn::StepState& state, std::int64_t steps);
  void require_finite(double value, const char* what, std::int64_t steps);
  /// `score` must cover at most one epoch of `dataset`.
  void check_corruption(const Score& score, const data::Dataset& dataset);

  /// Throws InputError on this rank if a data file has changed. The check runs on another thread,
  /// so that a stalled file system under the data cannot hold back a checkpoint: after a few
  /// seconds this only warns, and a later call collects the result.
  void check_data_unchanged();
  /// While that check is still running, the data sets must not be destroyed.
  bool is_stalled() const;

 private:
  [[noreturn]] void fail_job(const std::string& message, int status);

  Context& context_;
  const Settings& settings_;
  bool has_warned_of_skips_ = false;
  std::future<void> data_check_;
};

}  // namespace roundel::train
