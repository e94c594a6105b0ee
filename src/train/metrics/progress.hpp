// The job's one progress display, on rank 0's standard output: a line that is redrawn on a
// terminal, and plain lines otherwise.
#pragma once

#include <cstdint>
#include <string>

#include "roundel/profile.hpp"
#include "train/config/settings.hpp"
#include "train/metrics/reports.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::train {

class Progress {
 public:
  /// `columns` is the terminal's width, or 0 for plain lines.
  Progress(const Settings& settings, const TaskData& task_data, int ranks, int columns);

  /// `job` need only say where the run takes place and at which step. Earlier jobs took `seconds`.
  void start(const Summary& job, double seconds);
  /// Whether it is time for update(), that many seconds into training.
  bool due(double seconds) const { return seconds >= next_update_; }
  void update(const Report& report);
  void end_epoch(const Report& report);
  /// `best` describes the file of the best weights, if there is one.
  void finish(const Summary& summary, const Profile& profile, const std::string& folder,
              const std::string& best);
  /// The split of a step and the verdict, if this job has made any steps.
  void show(const Profile& profile);
  void stop(std::int64_t step, const std::string& cause, const std::string& folder);

 private:
  double interval() const { return columns_ > 0 ? 0.2 : 10; }
  std::string throughput(double samples_per_second) const;
  std::string time_left(const Report& report) const;

  const Settings& settings_;
  const TaskData& task_data_;
  int ranks_;
  int columns_;
  double next_update_ = 0;
};

}  // namespace roundel::train
