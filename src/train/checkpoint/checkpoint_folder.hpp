// The checkpoints/ folder of a run: which file to resume from, which to keep, and which is best.
//
// The folder has no index, so no crash can leave an index out of step with the files. A file that
// could not be read is never treated as damaged, renamed or removed. Only one thread at a time may
// use a CheckpointFolder.
//
// The parts of a checkpoint go into a new folder, and the file that names that folder is written
// last. So such a checkpoint too appears all at once, even where it replaces one of the same step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "train/checkpoint/checkpoint_file.hpp"
#include "train/metrics/output_files.hpp"
#include "train/tasks/task.hpp"

namespace roundel::train {

/// Returns the step in a checkpoint's file name, or nothing for any other name.
std::optional<std::int64_t> step_in_name(const std::string& name);

/// Marks those parts of a checkpoint that have been found sound elsewhere, and need not be read.
using PartsCheck = std::function<std::vector<std::uint8_t>(const CheckpointFile&)>;

class CheckpointFolder {
 public:
  /// The folder need not exist.
  CheckpointFolder(std::filesystem::path path, Warn warn)
      : path_(std::move(path)), warn_(std::move(warn)) {}

  /// Lists the folder and opens its newest sound checkpoint, with a warning for each newer one that
  /// is damaged. Returns nothing if there are no checkpoints, and changes no file. Throws
  /// InputError or SystemError if all are damaged, or if one is too new or cannot be read.
  std::optional<CheckpointFile> open_newest(const PartsCheck& check_parts = {});

  /// Prepares for saving, and must precede the calls below. `task` ranks the checkpoints, of which
  /// the best and the last `kept` stay. This also renames the files that open_newest() found
  /// damaged, and removes those that a killed job left half written.
  void begin(const Task& task, int kept);
  /// Writes a checkpoint, and only then removes those that need not be kept.
  void add(const RunState& state, const TensorLayout& layout, const TensorValues& values,
           const data::Metadata& description, const PartsWriter& write_parts = {});
  /// Removes the oldest checkpoint that is neither the newest nor the best, if there is one.
  bool remove_oldest_spare();

  const Task& task() const { return *task_; }
  std::optional<std::int64_t> newest_step() const;
  std::optional<std::int64_t> best_step() const;
  const Score& validation(std::int64_t step) const { return validation_by_step_.at(step); }
  std::filesystem::path file(std::int64_t step) const;

 private:
  void list();
  bool remove(std::int64_t step);
  /// Removes the folders of parts that were written for that step, but for the one named `kept`.
  void remove_parts(std::int64_t step, const std::string& kept = {});
  void link_best(std::int64_t step);

  std::filesystem::path path_;
  Warn warn_;
  const Task* task_ = nullptr;
  int kept_ = 0;
  std::map<std::int64_t, Score> validation_by_step_;  ///< Every checkpoint has an entry.
  std::multimap<std::int64_t, std::string> parts_;    ///< The folders of parts, by step.
  std::vector<std::int64_t> damaged_;
  std::vector<std::filesystem::path> half_written_;
  bool link_has_failed_ = false;
};

}  // namespace roundel::train
