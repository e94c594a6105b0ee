// What rank 0 prints while it trains: the banner, the progress line, a line for each epoch, and the
// closing report. The progress line is redrawn on a terminal, and printed anew anywhere else.
#pragma once

#include <cstdint>
#include <string>

#include "train/metrics/summary.hpp"

namespace roundel::train {

class Progress {
 public:
  /// `columns` is the terminal's width at the start, or 0 if the output is not a terminal.
  Progress(const Summary& job, int columns) : job_(job), columns_(columns) {}

  /// Prints the banner. `seconds` is the time that earlier jobs have spent on this run.
  void start(double seconds);
  /// Tells whether update() should be called, `seconds` into training.
  bool due(double seconds) const { return seconds >= next_update_; }
  void update(const Report& report);
  void end_epoch(const Report& report);
  /// `best` describes the file of the best weights, and is empty if there is none.
  void finish(const Profile& profile, const std::string& folder, const std::string& best);
  /// Prints where a step's time went and what the bottleneck was, unless the job made no step.
  void show(const Profile& profile);
  void stop(std::int64_t step, const std::string& cause, const std::string& folder);

 private:
  double interval() const { return columns_ > 0 ? 0.2 : 10; }
  std::string throughput(double samples_per_second) const;
  std::string time_left(const Report& report) const;

  const Summary& job_;
  const Settings& settings_ = job_.settings;
  const TaskData& task_data_ = job_.task_data;
  int columns_;
  double next_update_ = 0;
};

}  // namespace roundel::train
