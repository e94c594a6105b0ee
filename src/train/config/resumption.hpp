// How a command line meets the settings in a checkpoint: what it inherits, what it may change, and
// what it may not. Nothing here communicates or touches a file.
#pragma once

#include <string>
#include <vector>

#include "train/checkpoint/run_state.hpp"
#include "train/config/settings.hpp"

namespace roundel::train {

/// Writes the flags and the data of this job into `state`. A flag that changes what a run computes
/// belongs here; unless resumption.cpp lists it, a resumed run must keep its value.
void record_settings(RunState& state, const Flags& flags, const Settings& settings,
                     const TaskData& task_data);

/// The `given` flags, with the saved ones in the place of those that were left out. The class count
/// and the global batch are apart, as they are fitted to the data and the ranks. These three throw
/// InputError.
Flags inherit_flags(const Flags& given, const RunState& saved);
int saved_classes(const RunState& saved);
std::int64_t saved_global_batch(const RunState& saved);

/// The paths of --data and --val-data, if they are those that `saved` has.
std::vector<std::string> unchanged_data_paths(const Flags& flags, const RunState& saved);

/// Throws InputError about `subject`, naming every difference, unless `now` is the same run as
/// `saved`. Returns a warning for each change that is allowed but alters the result.
std::vector<std::string> check_same_run(const RunState& saved, const RunState& now,
                                        const std::string& subject);

}  // namespace roundel::train
