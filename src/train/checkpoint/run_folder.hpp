// The folder that a run writes to, which --out names. Only rank 0 has a RunFolder, and the folder
// is locked for as long as that lives. A failure to claim it is an InputError or a SystemError.
#pragma once

#include <optional>
#include <string>

#include "train/checkpoint/checkpoint_folder.hpp"
#include "train/checkpoint/folder_lock.hpp"
#include "train/metrics/metrics_log.hpp"

namespace roundel::train {

/// The names of what a run leaves in its folder.
namespace run_files {
inline constexpr const char* checkpoints = "checkpoints";
inline constexpr const char* config = "config.toml";
inline constexpr const char* metrics = "metrics.jsonl";
inline constexpr const char* best = "best.safetensors";
inline constexpr const char* model = "model.safetensors";
inline constexpr const char* adapter = "adapter_model.safetensors";
inline constexpr const char* summary = "summary.json";
}  // namespace run_files

class RunFolder {
 public:
  /// Claims `path`, or else a new folder under runs/. Refuses one that holds another run's output.
  static RunFolder create(const std::optional<std::string>& path, const std::string& model,
                          const Warn& warn = {});
  /// Claims the folder of an earlier job and changes nothing in it. Returns nothing if no job has
  /// written there.
  static std::optional<RunFolder> reopen(const std::string& path, const Warn& warn);

  /// Claims a new folder next to `path`, for the last checkpoint of a job that has lost `path`.
  static RunFolder create_rescue(const std::string& path, const Warn& warn);
  /// Throws InputError if such a folder exists, so that a restart does not begin again at step 0.
  static void refuse_rescued_run(const std::string& path);
  /// Throws InputError if a language model has begun to train here.
  void refuse_language_run() const;

  const std::string& path() const { return path_; }
  /// `name` is one of the run_files.
  std::string file(const char* name) const { return std::filesystem::path(path_) / name; }
  const Warn& warn() const { return warn_; }
  const FolderLock& lock() const { return lock_; }
  CheckpointFolder& checkpoints() { return checkpoints_; }
  /// The log exists only after begin().
  MetricsLog& metrics() { return metrics_.value(); }

  /// Tells whether the run in this folder has come as far as `settings` ask, and throws InputError
  /// if this job cannot take it there. `newest` is its newest checkpoint, if any.
  bool has_finished(const Settings& settings, const std::optional<CheckpointFile>& newest) const;

  /// Turns the folder into that of an unfinished run that has got as far as `start`.
  void begin(const RunState& start, const Task& task, int kept_checkpoints);
  /// Writes the files that belong beside the model. A new run replaces none that differs.
  void write_companions(const std::map<std::string, std::string>& files, bool resumes) const;
  /// Writes config.toml, or takes another name if a user's own file has that one. Training does not
  /// need the file, so a failure is only warned of.
  void write_config(const std::string& text) const;

 private:
  RunFolder(std::string path, std::chrono::milliseconds lock_timeout, const Warn& warn);

  std::string choose_config_name(const std::string& text) const;

  std::string path_;
  bool is_reopened_ = false;
  Warn warn_;
  FolderLock lock_;
  CheckpointFolder checkpoints_;
  std::optional<MetricsLog> metrics_;
};

}  // namespace roundel::train
