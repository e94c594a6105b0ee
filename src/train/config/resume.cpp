#include "train/config/resume.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

std::string shown_value(const FlagValues& values, const std::string& flag) {
  const auto found = values.find(flag);
  if (found == values.end()) return "not given";
  return found->second.empty() ? "given" : found->second;
}

}  // namespace

std::string value_or_default(const FlagValues& values, const Setting& row) {
  if (row.is_switch() || values.contains(row.flag)) return shown_value(values, row.flag);
  return row.format(Flags()).value_or(row.when_unset);
}

void record_settings(SavedSettings& saved, const Settings& settings, const TaskData& task_data) {
  saved.data = {{"--data", task_data.training_identity},
                {"--val-data", task_data.validation_identity}};
  if (!task_data.model_identity.empty()) saved.data["--model"] = task_data.model_identity;
  saved.flags.clear();
  for (const Setting& row : setting_table()) {
    const std::optional<std::string> value = row.argument(settings.flags);
    if (value && row.resume != OnResume::not_saved) saved.flags[row.flag] = *value;
  }
}

Flags inherit_flags(const Flags& given, const SavedSettings& saved) {
  const std::vector<Setting> table = setting_table();
  Flags flags = given;
  try {
    for (const auto& [flag, value] : saved.flags) {
      const Setting& row = find_setting(table, flag);
      if (row.resume == OnResume::compare_only || row.resume == OnResume::not_saved) continue;
      if (given.was_given(flag) || given.was_given(row.overridden_by)) continue;
      row.parse(flags, value);
    }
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

std::int64_t saved_count(const SavedSettings& saved, const std::string& flag) {
  const std::int64_t count = std::atoll(shown_value(saved.flags, flag).c_str());
  if (count < 1) throw data::InputError("--resume", "the checkpoint does not say its " + flag);
  return count;
}

std::vector<std::string> unchanged_data_paths(const Flags& flags, const SavedSettings& saved) {
  std::vector<std::string> paths;
  for (const auto& [flag, path] :
       {std::pair{"--data", flags.data}, {"--val-data", flags.val_data}}) {
    if (path && *path != synthetic && absolute_data_path(path) == shown_value(saved.flags, flag)) {
      paths.push_back(*path);
    }
  }
  return paths;
}

std::vector<std::string> check_same_run(const SavedSettings& saved, const SavedSettings& now,
                                        const std::string& subject) {
  const std::vector<Setting> table = setting_table();
  const bool has_identity = saved.data.contains("--model");
  std::string differences;
  std::vector<std::string> warnings;
  for (const auto part : {&SavedSettings::flags, &SavedSettings::data}) {
    FlagValues both = saved.*part;
    both.insert((now.*part).begin(), (now.*part).end());
    for (const auto& entry : both) {
      const std::string& flag = entry.first;
      const std::string before = shown_value(saved.*part, flag);
      const std::string after = shown_value(now.*part, flag);
      if (before == after) continue;
      if (part == &SavedSettings::flags &&
          value_or_default(saved.flags, find_setting(table, flag)) ==
              value_or_default(now.flags, find_setting(table, flag))) {
        continue;
      }
      const std::string change = fmt::format("{} was {} and is now {}", flag, before, after);
      if (flag == "--accumulate" && now.flags.contains("--sync-bn")) {
        warnings.push_back(change + ", so --sync-bn normalises other groups of samples");
      }
      OnResume rule =
          part == &SavedSettings::data ? OnResume::must_match : find_setting(table, flag).resume;
      // A model that has an identity is compared by that, and so may have moved.
      if (part == &SavedSettings::flags && flag == "--model" && has_identity) rule = OnResume::warn;
      if (rule == OnResume::warn) {
        warnings.push_back(change);
      } else if (rule != OnResume::may_change) {
        differences += (differences.empty() ? "" : "; ") + change;
      }
    }
  }
  if (differences.empty()) return warnings;
  const char* advice = saved.data == now.data
                           ? "To start"
                           : "Put back any file that was removed, even a corrupt one. Or, to start";
  throw data::InputError(
      subject,
      fmt::format("belongs to another run: {}. {} a new run from its "
                  "weights, use {} and another --out",
                  differences, advice, has_identity ? "roundel merge, --model" : "--init-from"));
}

}  // namespace roundel::train
