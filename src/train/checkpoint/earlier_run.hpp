// What --resume finds in --out, and whether this job may go on from it. Only rank 0 has one. It
// holds the folder's lock, but changes nothing there. Failures are InputErrors or SystemErrors.
#pragma once

#include <optional>
#include <string>

#include "train/checkpoint/checkpoint_folder.hpp"
#include "train/metrics/run_folder.hpp"

namespace roundel::train {

struct EarlierRun {
  EarlierRun(RunFolder claimed, const CheckpointFolder::Warn& warn)
      : folder(std::move(claimed)),
        checkpoints(folder.checkpoints_path(), warn),
        newest(checkpoints.open_newest()) {}

  /// Whether it has already come as far as `settings` ask. Throws if this job cannot take it there.
  bool has_finished(const Settings& settings) const;

  RunFolder folder;
  CheckpointFolder checkpoints;
  std::optional<CheckpointFile> newest;
};

}  // namespace roundel::train
