// Moves the tensors of a checkpoint between rank 0's host memory and the ranks' back ends.
//
// Every checkpoint holds the job's state: the whole weights and moments, averaged if the ranks'
// differ. With --save-rank-states, PowerSGD and local SGD add a rank state for each rank, with
// which a job of the same size resumes bit for bit.
//
// Rank 0 usually copies the state to a snapshot, which is written while training goes on. A run
// that streams its checkpoints has no room for that copy, and waits while they are written. Under
// ZeRO stages 2 and 3 each rank then writes its own part, and reads its own shards to resume.
#pragma once

#include <span>
#include <vector>

#include "train/checkpoint/checkpoint_file.hpp"
#include "train/parallel/strategy.hpp"

namespace roundel::train {

/// The tensors that a job starts from. Only rank 0 has them, but for `checkpoint`.
struct InitialValues {
  std::vector<float> job_state;  ///< The weights, followed after any steps by the moments.
  std::vector<float> rank_states = {};
  std::int64_t rank_state_count = 0;
  /// If this is set, it is asked for each piece of the state instead of `job_state`.
  std::function<void(StateTensor tensor, std::size_t first, std::span<float> target)> read = {};
  /// If every rank has this, each reads the saved tensors from it, and only as far as it needs
  /// them.
  std::shared_ptr<const CheckpointFile> checkpoint = {};
};

/// `unsaved` gives the weights that the checkpoint leaves out.
InitialValues read_values(std::shared_ptr<const CheckpointFile> file, const Settings& settings,
                          const WeightReader& unsaved);

/// Every rank makes the calls that are not const.
class ReplicaState {
 public:
  /// `strategy` must be attached to `exchange` before any other call.
  ReplicaState(const Settings& settings, GradientExchange& exchange, Strategy& strategy)
      : settings_(settings), exchange_(exchange), strategy_(strategy) {}

  /// The names and shapes of a checkpoint's tensors.
  TensorLayout layout() const;
  void load(InitialValues values, bool with_moments);

  /// Allocates and touches the snapshot, which takes several times as long as filling it.
  void reserve_snapshot();
  void free_snapshot() { snapshot_ = std::vector<float>(); }
  /// Nothing may still be reading the last snapshot. Waits for the back end.
  void take_snapshot();
  /// Calls `use` on rank 0, with the tensors of layout(). They are valid until the next snapshot,
  /// on any thread, or if the run streams its checkpoints only during the call. It must not throw.
  void lend(const std::function<void(const TensorValues&)>& use);
  /// Likewise, with the tensors of weights_layout() as they are now.
  void lend_weights(const std::function<void(const TensorValues&)>& use);
  /// Rank 0 may call the result while it is lent the state. It is empty unless checkpoints have
  /// parts.
  PartsWriter parts_writer();
  /// The result is the same on all ranks.
  bool weights_are_finite();

  /// Estimates of the communication for a checkpoint, and in one averaging of the weights under
  /// local SGD. They are scaled from the time of the broadcasts in load().
  double expected_copy_seconds() const;
  double expected_averaging_seconds() const;

 private:
  std::size_t rank_state_size() const { return element_count(strategy_.rank_state()); }
  /// How many rank states a checkpoint holds: one for each rank, their sum, or none.
  std::int64_t rank_state_count() const;
  std::size_t snapshot_size() const;
  /// The elements of a parameter that pass through the host at a time.
  std::size_t piece_size(std::size_t parameter) const;
  /// Whether this rank keeps the whole of the tensor, and not shards.
  bool is_whole(StateTensor tensor) const;
  void read_own(const CheckpointFile& checkpoint, StateTensor tensor) const;
  void load_piece(StateTensor tensor, std::size_t first, std::span<float> piece) const;
  void give_pieces(std::size_t parameter, nn::DeviceSpan<float> values,
                   const FloatSink& sink) const;
  TensorValues snapshot_values() const;
  /// While rank 0 is lent a streamed state, it tells the others what to do next.
  struct Request {
    enum Kind : std::uint8_t { done, gather_set, gather_block, write_part };

    int kind = done;
    int index = 0;
    bool operator==(const Request&) const = default;
  };
  Request announce(Request request);
  /// Returns where the tensors that were asked for are, by parameter.
  Spans gather(Request request);
  void stream(const std::function<void(const TensorValues&)>& use);
  void load_rank_state(InitialValues& values);
  void copy_rank_states(std::span<float> target);

  const Settings& settings_;
  GradientExchange& exchange_;
  Strategy& strategy_;
  Context& context_ = exchange_.context();
  std::vector<StateTensor> tensors_ = state_tensors(settings_);
  /// The job's state in the parameter store's layout, unless it is streamed, and the rank states.
  std::vector<float> snapshot_;
  double seconds_per_value_ = 0;
};

}  // namespace roundel::train
