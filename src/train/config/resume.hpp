// What a checkpoint records of a run's settings, and what a resumed run inherits, may change and
// must keep. The `resume` column of the table decides. Nothing here communicates or opens a file.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "train/config/settings.hpp"

namespace roundel::train {

/// The text of each flag's value, which is empty for a switch.
using FlagValues = std::map<std::string, std::string>;

struct SavedSettings {
  FlagValues flags;  ///< The resolved flags.
  FlagValues data;   ///< The identities of --data and --val-data.
};

/// Shows a flag that `values` lacks by its default, so that spelling a default out is no change.
std::string value_or_default(const FlagValues& values, const Setting& row);

void record_settings(SavedSettings& saved, const Settings& settings, const TaskData& task_data);

/// Completes the given flags with the saved ones. Throws InputError.
Flags inherit_flags(const Flags& given, const SavedSettings& saved);
/// Reads --num-classes or --global-batch. Those are not inherited as flags, because the data and
/// --batch-size are fitted to them. Throws InputError.
std::int64_t saved_count(const SavedSettings& saved, const std::string& flag);

/// Those of the paths of --data and --val-data that are the same as in `saved`.
std::vector<std::string> unchanged_data_paths(const Flags& flags, const SavedSettings& saved);

/// Throws InputError about `subject`, naming every difference, unless `now` is the same run as
/// `saved`. Returns a warning for each change that is allowed but alters the result.
std::vector<std::string> check_same_run(const SavedSettings& saved, const SavedSettings& now,
                                        const std::string& subject);

}  // namespace roundel::train
