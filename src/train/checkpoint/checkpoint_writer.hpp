// Saves a run: its checkpoints, its best weights, and at the end its model and its summary.
//
// A snapshot is written by a background thread, which never calls MPI or CUDA. A streamed state is
// written by the caller's. Either keeps an order that is safe at any crash:
//
//   1. Check that the folder is still locked by this job, and sync metrics.jsonl.
//   2. Have the ranks write and sync any parts. Then write the checkpoint under a temporary name,
//      sync it, and rename it (write_checkpoint).
//   3. Only then remove old checkpoints (CheckpointFolder::add).
//   4. Replace best.safetensors if the weights are better. That file records its own score.
//
// Only one thread may call the writer.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "train/checkpoint/run_folder.hpp"
#include "train/metrics/summary.hpp"

namespace roundel::train {

class CheckpointWriter {
 public:
  /// `folder` must have begun. Every file of weights gets `description` as its metadata. Either
  /// thread may warn.
  CheckpointWriter(RunFolder& folder, const nn::Graph& graph, data::Metadata description,
                   TensorLayout layout, PartsWriter write_parts = {});

  /// Waits for the write in progress. The background thread's FileDeadline limits this wait too.
  void wait();
  /// Throws SystemError if this job has lost --out. It first saves the state in a new folder, which
  /// the message names.
  void check_folder(const RunState& state, const TensorValues& values);
  /// A failure of these two is a warning, and leaves the newest and the best checkpoint alone.
  void write_or_warn(const RunState& state, const TensorValues& values);
  void write_in_background(const RunState& state, const TensorValues& values);
  /// Returns what went wrong, or an empty string.
  std::string write_now(const RunState& state, const TensorValues& values);
  /// Estimates how long a write takes.
  double expected_seconds() const;

  /// Waits for the write in progress. The caller fills in the pauses.
  CheckpointStats finish();
  /// Writes the files of a finished run, after finish(). Returns words that say which weights are
  /// the best, or an empty string if none were validated. Throws SystemError.
  std::string write_results(const TensorValues& weights, std::int64_t updates,
                            const Summary& summary, const Profile& profile);

 private:
  /// What best.safetensors says of the weights in it.
  struct Best {
    std::int64_t step;
    Score validation;
  };

  std::string write(const RunState& state, const TensorValues& values);
  void add_checkpoint(const RunState& state, const TensorValues& values);
  void retry_making_room(const std::function<void()>& write);

  void read_best();
  void update_best(const RunState* current, const TensorValues& values);
  void write_best(const RunState& state, const TensorValues& weights);
  bool remove_redundant_best();

  RunFolder& folder_;
  CheckpointFolder& checkpoints_ = folder_.checkpoints();
  const nn::Graph& graph_;
  data::Metadata description_;
  TensorLayout layout_;
  PartsWriter write_parts_;
  const Warn& warn_ = folder_.warn();
  std::string best_path_ = folder_.file(run_files::best);
  std::optional<Best> best_;
  CheckpointStats stats_;
  std::atomic<double> longest_write_{0};
  // These three keep a lasting problem from being reported at every checkpoint.
  bool is_failing_ = false;
  bool best_is_failing_ = false;
  bool has_made_room_ = false;
  /// This is the last member, so that its destructor waits while the others still exist.
  std::future<void> writing_;
};

}  // namespace roundel::train
