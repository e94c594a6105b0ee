// The command line of `train`. A flag that was not given is empty, and the model's recipe decides.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/models.hpp"
#include "nn/backend/optimizer_maths.hpp"
#include "nn/optim/schedule.hpp"
#include "roundel/options.hpp"
#include "roundel/tensor.hpp"
#include "train/tasks/task.hpp"

namespace roundel::train {

inline constexpr int default_kept_checkpoints = 3;

struct Flags : TaskOptions {
  /// The answer to --help or --version. If there is one, nothing is trained.
  std::string reply;
  /// What these were parsed from.
  std::vector<std::string> arguments;

  bool model_given = false;
  std::optional<std::string> out, timeline;
  std::optional<std::int64_t> batch_size, global_batch, epochs;
  std::optional<int> accumulate, threads;
  std::optional<nn::OptimizerKind> optimizer;
  std::optional<nn::ScheduleKind> schedule;
  std::optional<double> lr, momentum, weight_decay, dropout, clip_norm, clip_value, warmup_epochs;
  std::optional<double> label_smoothing;
  std::optional<int> patience;
  std::optional<std::uint64_t> seed;
  bool no_shuffle = false;
  bool no_augment = false;
  bool sync_bn = false;
  nn::Precision precision = nn::Precision::fp32;
  DeviceChoice device = DeviceChoice::automatic;
  bool no_tf32 = false;
  bool nondeterministic = false;
  std::optional<Compression> compression;
  std::optional<int> powersgd_rank, local_steps;
  bool adasum = false;
  bool shard_optimizer = false;
  bool autotune = false;
  bool resume = false;
  std::optional<std::int64_t> checkpoint_every;
  std::optional<int> keep_checkpoints;
  std::optional<double> checkpoint_interval, time_limit;  ///< In seconds.
};

/// `arguments` excludes the program's name. Throws data::InputError.
Flags parse_flags(const std::string& program, std::vector<std::string> arguments);

/// Throws InputError for a flag of another kind of model. --init-from may choose the model, so this
/// comes after parsing.
void check_flags_suit_model(const Flags& flags);

/// As the flags spell them.
std::string name_of(nn::OptimizerKind optimizer);
std::string name_of(nn::ScheduleKind schedule);
std::string name_of(nn::Precision precision);

}  // namespace roundel::train
