// The folder that a run writes its results to, locked for as long as this lives. Only rank 0 has
// one. Failures to claim it are InputErrors or SystemErrors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "roundel/profile.hpp"
#include "train/checkpoint/folder_lock.hpp"
#include "train/metrics/metrics_log.hpp"
#include "train/metrics/reports.hpp"

namespace roundel::train {

class RunFolder {
 public:
  /// What summary.json says of the run that wrote it.
  struct FinishedRun {
    std::string model;
    std::int64_t steps = 0;
  };

  /// Claims `path`, or else a new folder under runs/. Refuses one that holds another run's output.
  static RunFolder create(const std::optional<std::string>& path, const std::string& model);
  /// Claims a new folder next to `path`, for a checkpoint that cannot go there.
  static RunFolder create_beside(const std::string& path);
  /// Throws InputError if that has happened, so that a restart does not begin again at step 0.
  static void refuse_rescued_run(const std::string& path);
  /// Claims the folder of an earlier job and leaves its files alone. Nothing if there was no job.
  static std::optional<RunFolder> reopen(const std::string& path);

  const std::string& path() const { return path_; }
  const FolderLock& lock() const { return lock_; }
  std::string model_path() const;
  std::string best_path() const;
  std::string checkpoints_path() const;
  /// Whether it holds a file of weights that starting afresh would replace.
  bool holds_model() const;
  std::optional<FinishedRun> finished_run() const;

  /// Makes the folder that of an unfinished run that has got as far as `start`.
  MetricsLog begin(const RunState& start, const Task& task) const;
  void write_summary(const Summary& summary, const Profile& profile, const Task& task) const;

 private:
  RunFolder(std::string path, std::chrono::milliseconds patience);

  std::string file(const char* name) const;

  std::string path_;
  FolderLock lock_;
};

}  // namespace roundel::train
