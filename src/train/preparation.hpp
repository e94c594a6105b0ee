// Turns flags into a run that is ready to start or to resume, checking all input before anything is
// written.
#pragma once

#include <memory>
#include <optional>

#include "nn/backend/backend.hpp"
#include "roundel/context.hpp"
#include "train/checkpoint/run_folder.hpp"
#include "train/config/settings.hpp"
#include "train/launch/stop_request.hpp"
#include "train/replica_state.hpp"

namespace roundel::train {

struct PreparedRun {
  TaskData task_data;
  Settings settings;
  RunState start;
  int threads = 1;
  std::unique_ptr<nn::Backend> backend;
  /// Only rank 0 has these, so only it needs to reach --init-from, and below --zero 2 --out.
  InitialValues initial_values;
  std::optional<RunFolder> folder;
  std::optional<Deadline> deadline;
};

/// Every rank must call this. Bad input on any of them throws JobEnded on all, and so does, with
/// status 0, resuming a run that has finished.
PreparedRun prepare(Context& context, const Flags& flags);

}  // namespace roundel::train
