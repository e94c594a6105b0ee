// Writes a run's checkpoints and its best weights on a thread of its own, from a snapshot, so that
// training waits only for a copy in memory. That thread never calls MPI or CUDA. One thread may use
// the writer.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <span>
#include <string>
#include <vector>

#include "train/checkpoint/best_weights.hpp"
#include "train/preparation.hpp"

namespace roundel::train {

class CheckpointWriter {
 public:
  /// `run` must have outputs. `warn` is called on either thread.
  CheckpointWriter(const PreparedRun& run, TensorLayout layout, CheckpointFolder::Warn warn);

  /// Where the tensors of the next checkpoint go. Waits until the last has been written. The first
  /// call allocates and touches the memory, which takes several times as long as filling it.
  std::span<float> snapshot();

  /// Returns at once. A failure is a warning, and leaves the newest and the best checkpoint alone.
  void write_in_background(const RunState& state);
  /// Returns what went wrong, or nothing.
  std::string write_now(const RunState& state);

  /// Throws SystemError if --out is no longer this job's. It first saves the snapshot in a new
  /// folder, which the message names.
  void check_folder(const RunState& state);

  /// Waits until the last checkpoint has been written, and frees the snapshot. The pauses are the
  /// caller's to fill in.
  SavingFigures finish();

  /// Brings the best weights up to date, which a failed write or a crash may have left behind their
  /// checkpoint. Call it after finish(). Throws if the system fails.
  void write_best();

  /// Calls `write` until it no longer fails for want of room, removing spare checkpoints between.
  void with_room(const std::function<void()>& write);

  /// Call it only while nothing is being written.
  const BestWeights& best() const { return best_; }

  /// How long a write may be expected to take.
  double expected_seconds() const;

 private:
  void wait();
  std::string write(const RunState& state);
  void add_checkpoint(const RunState& state);
  void update_best(const RunState& state);

  const PreparedRun& run_;
  Outputs& outputs_;
  TensorLayout layout_;
  std::size_t value_count_;
  CheckpointFolder::Warn warn_;
  BestWeights best_;
  std::vector<float> values_;
  SavingFigures figures_;
  std::atomic<double> longest_write_{0};
  bool failing_ = false;
  bool best_is_failing_ = false;
  bool has_made_room_ = false;
  std::future<void> writing_;  ///< Last, so that its destructor waits while the rest still exists.
};

}  // namespace roundel::train
