// Chooses the flags that the speed verdict may advise: those that fit the task, are not in use yet,
// and can be combined with those that are.
#pragma once

#include "roundel/profile.hpp"
#include "train/config/flags.hpp"
#include "train/config/settings.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::train {

inline Remedies remedies_for(const Flags& flags, const Settings& settings,
                             const TaskData& task_data) {
  Remedies remedies{std::nullopt, std::nullopt, "with a larger batch", "", std::nullopt};

  if (task_data.is_own) {
    remedies.decode_less = "";
  } else if (task_data.framing) {
    const bool is_packed = task_data.training->source().ends_with(".rec");
    remedies.decode_less = is_packed ? "with smaller images" : "roundel pack --resize";
  }
  // --accumulate enlarges the global batch only together with --batch-size.
  if (!flags.batch_size && !flags.global_batch) {
    remedies.send_less_often = remedies.larger_batch = "--batch-size";
  } else if (flags.batch_size && !flags.accumulate && settings.passes == 1) {
    remedies.send_less_often = remedies.larger_batch = "--accumulate";
  }
  make_strategy(settings.exchange)->advise(remedies);
  return remedies;
}

}  // namespace roundel::train
