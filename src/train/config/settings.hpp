// Everything that decides what a run computes: the flags, completed from the recipe and the data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "data/loader/order.hpp"
#include "nn/optim/optimizer.hpp"
#include "nn/optim/schedule.hpp"
#include "roundel/train/graph.hpp"
#include "train/config/flags.hpp"
#include "train/parallel/strategy.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::train {

struct Settings {
  std::string model;
  nn::Graph graph{{}};
  float dropout = 0.0F;
  float label_smoothing = 0.0F;
  bool sync_bn = false;
  nn::Precision precision = nn::Precision::fp32;
  ExchangeMethod exchange;
  data::Batching batching{1, 1};
  int passes = 1;    ///< Forward and backward passes that a rank splits its share of a step into.
  int capacity = 1;  ///< The largest micro-batch: the most samples in one pass.
  std::int64_t steps = 0;
  std::int64_t planned_epochs = 0;  ///< What the schedule spans, unless `steps` is more.
  double warmup_epochs = 0;
  nn::OptimizerSettings optimizer;
  nn::Schedule schedule;
  std::uint64_t seed = 0;
  bool shuffle = true;
  bool augment = true;
  int patience = 0;                   ///< Epochs; 0 never stops early.
  std::int64_t checkpoint_every = 0;  ///< Steps; 0 for the ends of epochs only.

  double checkpoint_interval = 600;  ///< Seconds.
  std::vector<std::string> notes;    ///< Warnings for one rank to print.

  /// The positions in the epoch's order that a rank trains on in one pass of a step.
  data::Range micro_batch(std::int64_t step, int pass, int rank, int ranks) const;

  /// The last may be cut short.
  std::int64_t epochs() const { return steps == 0 ? 0 : batching.epoch_of(steps - 1) + 1; }
};

/// A resumed run passes its `kept_global_batch`, which --batch-size then only cuts into passes.
/// Throws InputError.
Settings resolve_settings(const Flags& flags, const TaskData& task_data, int ranks,
                          std::optional<std::int64_t> kept_global_batch = {});

/// What must be equal on all ranks, as lines of "flag: value".
std::string fingerprint(const Settings& settings, const TaskData& task_data);

/// Throws InputError, naming the first flag on which this rank differs from rank 0.
void check_same(const std::string& own_fingerprint, const std::string& root_fingerprint);

}  // namespace roundel::train
