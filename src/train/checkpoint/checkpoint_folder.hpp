// The checkpoints/ folder of a run: which file to resume from, which to keep, and which is best.
// It keeps no index on disk, so no crash can leave one out of step with the files.
// A file that could not be read is never taken for damaged, renamed or removed.
// One thread at a time may use it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "train/checkpoint/checkpoint_file.hpp"

namespace roundel::train {

/// Nothing if that is not the name of a checkpoint.
std::optional<std::int64_t> step_in_name(const std::string& name);

class CheckpointFolder {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// The folder need not exist. Throws InputError or SystemError if it cannot be listed, or one of
  /// its checkpoints cannot be read.
  CheckpointFolder(std::filesystem::path path, Warn warn);

  /// The newest sound checkpoint, with a warning for each damaged one after it; nothing if there
  /// are no checkpoints. Changes no file. Throws InputError if all are damaged, or one is too new.
  std::optional<CheckpointFile> open_newest();
  /// Renames what open_newest() found damaged, and removes what a killed job left half written.
  void clear_debris();

  /// Writes a checkpoint, and only then removes all but the last `kept` and the best.
  void add(const RunState& state, const TensorLayout& layout, std::span<const float> values,
           const data::Metadata& description, int kept);

  /// Removes the oldest checkpoint that is neither the newest nor the best, if there is one.
  bool remove_oldest_spare();
  std::optional<std::int64_t> newest_step() const;
  std::optional<std::int64_t> best_step() const;
  const Score& validation(std::int64_t step) const { return validation_by_step_.at(step); }
  std::filesystem::path file(std::int64_t step) const;

 private:
  bool remove(std::int64_t step);
  void link_best(std::int64_t step);

  std::filesystem::path path_;
  Warn warn_;
  std::map<std::int64_t, Score> validation_by_step_;  ///< An entry for every checkpoint.
  std::vector<std::filesystem::path> damaged_, unfinished_;
  bool link_has_failed_ = false;
};

}  // namespace roundel::train
