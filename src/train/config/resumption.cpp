#include "train/config/resumption.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

/// These may change without a word. The data is compared by what it holds, not by where it is.
constexpr std::array free_flags{"--data",       "--val-data",         "--image-size",
                                "--batch-size", "--accumulate",       "--epochs",
                                "--steps",      "--checkpoint-every", "--keep-checkpoints",
                                "--patience",   "--shard-optimizer",  "--checkpoint-interval",
                                "--encoding"};

/// These may change with a warning, say to get past a divergence.
constexpr std::array tunable_flags{
    "--lr",         "--momentum",   "--weight-decay",  "--dropout",         "--clip-norm",
    "--clip-value", "--schedule",   "--warmup-epochs", "--label-smoothing", "--sync-bn",
    "--dtype",      "--no-augment", "--compress",      "--powersgd-rank",   "--local-steps",
    "--adasum"};

bool is_among(const auto& flags, const std::string& flag) {
  return std::find(flags.begin(), flags.end(), flag) != flags.end();
}

std::string shown_value(const FlagValues& values, const std::string& flag) {
  const auto found = values.find(flag);
  if (found == values.end()) return "not given";
  return found->second.empty() ? "given" : found->second;
}

/// The next job may start in another folder.
std::optional<std::string> lasting_path(const std::optional<std::string>& path) {
  if (!path || *path == synthetic) return path;
  // It is not normalised: after a link, ".." does not lead back.
  return std::filesystem::absolute(*path);
}

std::int64_t saved_count(const RunState& saved, const std::string& flag) {
  const std::int64_t count = std::atoll(shown_value(saved.flags, flag).c_str());
  if (count < 1) throw data::InputError("--resume", "the checkpoint does not say its " + flag);
  return count;
}

}  // namespace

void record_settings(RunState& state, const Flags& flags, const Settings& settings,
                     const TaskData& task_data) {
  state.data = {{"--data", task_data.training_identity},
                {"--val-data", task_data.validation_identity}};
  state.corrupt_probes = task_data.corrupt_probes;
  state.schedule_steps = settings.schedule.total_steps;
  state.vocabulary = task_data.vocabulary;
  state.flags.clear();
  const auto set = [&](const char* flag, const auto& value) {
    state.flags[flag] = fmt::format("{}", value);
  };
  const auto set_if_given = [&](const char* flag, const auto& value) {
    if (value) set(flag, *value);
  };
  set("--model", settings.model);
  set("--num-classes", task_data.classes);
  set("--dropout", settings.dropout);
  set_if_given("--data", lasting_path(flags.data));
  set_if_given("--val-data", lasting_path(flags.val_data));
  set_if_given("--image-size", flags.image_size);
  if (!settings.shuffle) set("--no-shuffle", "");
  if (!settings.augment) set("--no-augment", "");
  if (settings.sync_bn) set("--sync-bn", "");
  set("--dtype", name_of(settings.precision));
  const ExchangeMethod& method = settings.exchange;
  if (method.compression != Compression::none) set("--compress", to_string(method.compression));
  if (method.compression == Compression::powersgd) set("--powersgd-rank", method.powersgd_rank);
  if (method.local_steps > 0) set("--local-steps", method.local_steps);
  if (method.adasum) set("--adasum", "");
  if (method.sharded) set("--shard-optimizer", "");
  set_if_given("--label-smoothing", flags.label_smoothing);
  set_if_given("--patience", flags.patience);
  if (const models::Model& model = *flags.model; task_of(model).accepts_flag("--vocab-size")) {
    set("--hidden-size", flags.hidden_size.value_or(model.usual.hidden_size));
    set("--vocab-size", task_data.classes);
    set("--max-tokens", settings.graph.input().width);
    set_if_given("--max-conversations", flags.max_conversations);
  }
  set("--global-batch", settings.batching.global_batch);
  set_if_given("--batch-size", flags.batch_size);
  set_if_given("--accumulate", flags.accumulate);
  set("--epochs", settings.planned_epochs);
  set_if_given("--steps", flags.steps);
  set("--seed", settings.seed);
  set("--optimizer", name_of(settings.optimizer.kind));
  set("--lr", settings.schedule.peak_rate);
  set("--momentum", settings.optimizer.momentum);
  set("--weight-decay", settings.optimizer.weight_decay);
  set("--schedule", name_of(settings.schedule.kind));
  set("--warmup-epochs", settings.warmup_epochs);
  set_if_given("--clip-norm", settings.optimizer.clip_norm);
  set_if_given("--clip-value", settings.optimizer.clip_value);
  set_if_given("--checkpoint-every", flags.checkpoint_every);
  set_if_given("--checkpoint-interval", flags.checkpoint_interval);
  set_if_given("--encoding", flags.encoding);
  set_if_given("--keep-checkpoints", flags.keep_checkpoints);
}

Flags inherit_flags(const Flags& given, const RunState& saved) {
  FlagValues inherited = saved.flags;
  inherited.erase("--num-classes");
  inherited.erase("--global-batch");
  if (given.global_batch) inherited.erase("--batch-size");
  if (given.epochs) inherited.erase("--steps");
  std::vector<std::string> arguments;
  for (const auto& [flag, value] : inherited) {
    arguments.push_back(flag);
    if (!value.empty()) arguments.push_back(value);
  }
  // Of two values for a flag, the last counts.
  arguments.insert(arguments.end(), given.arguments.begin(), given.arguments.end());
  Flags flags;
  try {
    flags = parse_flags("train", std::move(arguments));
  } catch (const data::InputError& error) {
    throw data::InputError("--resume", std::string("the checkpoint's ") + error.what());
  }
  if (flags.adasum != saved.flags.contains("--adasum") && !given.lr) {
    throw data::InputError(
        "--adasum", fmt::format("changes the length of a step, so a run that turns it on or off "
                                "needs --lr too. That was {}",
                                shown_value(saved.flags, "--lr")));
  }
  return flags;
}

int saved_classes(const RunState& saved) {
  return static_cast<int>(saved_count(saved, "--num-classes"));
}

std::int64_t saved_global_batch(const RunState& saved) {
  return saved_count(saved, "--global-batch");
}

std::vector<std::string> unchanged_data_paths(const Flags& flags, const RunState& saved) {
  std::vector<std::string> paths;
  for (const auto& [flag, path] :
       {std::pair{"--data", flags.data}, {"--val-data", flags.val_data}}) {
    if (path && *path != synthetic && lasting_path(path) == shown_value(saved.flags, flag)) {
      paths.push_back(*path);
    }
  }
  return paths;
}

std::vector<std::string> check_same_run(const RunState& saved, const RunState& now,
                                        const std::string& subject) {
  std::string differences;
  std::vector<std::string> warnings;
  for (const auto part : {&RunState::flags, &RunState::data}) {
    FlagValues both = saved.*part;
    both.insert((now.*part).begin(), (now.*part).end());
    for (const auto& entry : both) {
      const std::string& flag = entry.first;
      const std::string before = shown_value(saved.*part, flag);
      const std::string after = shown_value(now.*part, flag);
      if (before == after) continue;
      const std::string change = fmt::format("{} was {} and is now {}", flag, before, after);
      if (flag == "--accumulate" && now.flags.contains("--sync-bn")) {
        warnings.push_back(change + ", so --sync-bn normalises other groups of samples");
      }
      if (part == &RunState::flags && is_among(free_flags, flag)) continue;
      if (is_among(tunable_flags, flag)) {
        warnings.push_back(change);
      } else {
        differences += (differences.empty() ? "" : "; ") + change;
      }
    }
  }
  if (differences.empty()) return warnings;
  const char* advice = saved.data == now.data
                           ? "To start"
                           : "Put back any file that was removed, even a corrupt one. Or, to start";
  throw data::InputError(subject, fmt::format("belongs to another run: {}. {} a new run from its "
                                              "weights, use --init-from and another --out",
                                              differences, advice));
}

}  // namespace roundel::train
