// Writes metrics.jsonl, which after any number of restarts has the lines of an undisturbed run. The
// same figures go to a TensorBoard event file, which each job rebuilds from those lines.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "train/metrics/output_files.hpp"
#include "train/metrics/tensorboard.hpp"
#include "train/tasks/task.hpp"

namespace roundel::train {

/// The results of an interval of training that ended at `step`.
struct Report {
  std::int64_t step = 0;
  std::int64_t epoch = 0;  ///< Epochs count from 1. This is 0 before the first step.
  double seconds = 0;      ///< The time since training began, over all jobs of the run.
  double learning_rate = 0;
  double samples_per_second = 0;
  Score training;
  Score validation;  ///< This has no samples if the interval did not end with a validation.
  double tokens_per_second = 0;  ///< This is 0 unless the task counts tokens.
};

/// Adds the train_* and val_* fields. A mean over no samples is written as null.
void add_scores(nlohmann::ordered_json& json, const Report& report, const Task& task);

/// Lines that could not be written yet. A checkpoint carries them, so that they outlive the job.
struct HeldLines {
  std::uint64_t offset = 0;  ///< Where they belong in the file.
  std::string text = {};
};

class MetricsLog {
 public:
  /// The point of the run at which this job starts.
  struct Start {
    std::int64_t step;
    double seconds;
    bool epoch_is_closed;  ///< An epoch ends at `step`, and its line will not be written again.
    HeldLines held = {};
  };

  /// Opens or creates the file, and drops every line that the job will write again. Throws
  /// InputError or SystemError.
  MetricsLog(std::string path, const Start& start, const Task& task, Warn warn);

  /// `kind` is "steps" or "epoch". A line that cannot be written, as on a full disk, causes one
  /// warning and waits for the next call.
  void append(const char* kind, const Report& report);
  /// Makes a last attempt to write the waiting lines, and warns if they are lost.
  void close();
  HeldLines held() const { return {length_, unwritten_}; }
  /// Makes the lines so far survive a power cut. Any thread may call this.
  void sync() const;

 private:
  void write_lines(bool retries);
  void flush_events(bool warns = true);

  std::string path_;
  const Task* task_;
  Warn warn_;
  data::Descriptor file_;
  EventFile events_;
  std::uint64_t length_ = 0;  ///< The bytes of the whole lines in the file.
  std::string unwritten_;
  bool is_failing_ = false;
  bool has_warned_of_events_ = false;
};

}  // namespace roundel::train
