// metrics.jsonl, which after any number of restarts has the lines of an undisturbed run, and the
// same figures for TensorBoard, which each job makes afresh from those lines.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "data/formats/files.hpp"
#include "train/checkpoint/run_state.hpp"
#include "train/metrics/event_file.hpp"

namespace roundel::train {

/// Adds the train_* and val_* fields. A mean over no samples is written as null.
void add_scores(nlohmann::ordered_json& json, const Report& report, const Task& task);

class MetricsLog {
 public:
  /// Opens or creates the file, and drops every line that a run from `start` will write again.
  /// Throws InputError or SystemError.
  MetricsLog(std::string path, const RunState& start, const Task& task);

  const std::string& path() const { return path_; }

  /// `kind` says what stretch the report covers. Lines that cannot be written, as on a full disk,
  /// wait for the next call. Returns a warning when that begins, and otherwise nothing.
  std::string append(const char* kind, const Report& report);
  /// The last attempt to write the lines that wait. Returns a warning if they are lost.
  std::string close();

  /// Makes the lines so far last through a power cut. Any thread may call this.
  void sync() const;

 private:
  void write_lines(bool retries);
  std::string flush_events();

  const Task& task_;
  std::string path_;
  data::Descriptor file_;
  std::uint64_t length_ = 0;  ///< Of the whole lines in the file.
  std::string unwritten_;
  EventFile events_;
  bool events_are_failing_ = false;
};

}  // namespace roundel::train
