// Moves the tensors of a checkpoint between rank 0's host memory and the ranks' back ends.
//
// Every checkpoint holds the job's state: the whole weights and moments, averaged if the ranks'
// differ. PowerSGD and local SGD add a rank state for each rank, with which a job of the same size
// resumes bit for bit.
#pragma once

#include <span>
#include <vector>

#include "train/checkpoint/checkpoint_file.hpp"
#include "train/parallel/strategy.hpp"

namespace roundel::train {

/// The tensors that a job starts from. Only rank 0 has them.
struct InitialValues {
  std::vector<float> job_state;  ///< The weights, followed after any steps by the moments.
  std::vector<float> rank_states = {};
  std::int64_t rank_state_count = 0;
};

InitialValues read_values(const CheckpointFile& file, const Settings& settings);

/// Every rank makes the calls that are not const.
class ReplicaState {
 public:
  /// `strategy` must be attached to `exchange` before any other call.
  ReplicaState(const Settings& settings, GradientExchange& exchange, Strategy& strategy)
      : settings_(settings), exchange_(exchange), strategy_(strategy) {}

  /// The names and shapes of the tensors that copy() writes.
  TensorLayout layout() const;
  void load(InitialValues values, bool with_moments);
  /// `target` is empty on the ranks that do not save. Waits for the back end.
  void copy(std::span<float> target);

  /// Estimates of the communication in copy(), and in one averaging of the weights under local SGD.
  /// They are scaled from the time of the broadcast in load().
  double expected_copy_seconds() const;
  double expected_averaging_seconds() const;

 private:
  std::size_t rank_state_size() const { return element_count(strategy_.rank_state()); }
  /// How many rank states a checkpoint holds: one for each rank, or if those would be too large,
  /// their sum or none.
  std::int64_t rank_state_count() const;
  /// Cuts host memory at `next` into tensors of the sizes of `like`, converts those to the
  /// parameter store's layout, and moves `next` past them.
  Spans split_like(const Spans& like, float*& next) const;
  void upload(const Spans& targets, const Spans& on_host) const;
  void load_rank_state(InitialValues& values);
  void copy_rank_states(std::span<float> target);

  const Settings& settings_;
  GradientExchange& exchange_;
  Strategy& strategy_;
  Context& context_ = exchange_.context();
  double seconds_per_value_ = 0;
};

}  // namespace roundel::train
