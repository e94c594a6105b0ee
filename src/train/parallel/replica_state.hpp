// Moves the tensors of a checkpoint between rank 0's host memory and the ranks' back ends.
//
// The common part is the weights and the optimizer's moments, whole, and averaged if the ranks'
// differ. PowerSGD and local SGD add the ranks' own parts, with which as many ranks go on bit for
// bit.
#pragma once

#include <span>
#include <vector>

#include "nn/network.hpp"
#include "train/checkpoint/checkpoint_file.hpp"
#include "train/parallel/exchange.hpp"

namespace roundel::train {

/// On rank 0.
struct InitialValues {
  /// The weights, or after any steps the common part.
  std::vector<float> common;
  std::vector<float> own = {};
  std::int64_t own_parts = 0;
};

InitialValues read_values(const CheckpointFile& file, const Settings& settings);

/// Every rank makes the calls that are not const.
class ReplicaState {
 public:
  ReplicaState(Context& context, nn::Kernels& kernels, const Settings& settings, Exchange& exchange,
               Spans parameters, const nn::Optimizer& optimizer);

  /// Of what copy() gives.
  TensorLayout layout() const;
  void load(InitialValues values, bool with_moments);
  /// `target` is empty on the ranks that do not save. Waits for the back end.
  void copy(std::span<float> target);

  /// How long the communication of copy() may be expected to take, and that of an averaging of the
  /// weights under local SGD. They are scaled from the broadcast in load().
  double expected_copy_seconds() const;
  double expected_averaging_seconds() const;

 private:
  /// For each kind of moment, this rank's shards of it.
  std::vector<Spans> moments() const;
  Spans common_tensors() const;
  Spans own_tensors() const;
  /// How many own parts a checkpoint holds: one for each rank, or fewer if that is too large.
  std::int64_t own_parts() const;
  void load_own(InitialValues& values);
  void copy_common(std::span<float> target);
  void copy_own(std::span<float> target);
  /// Returns the rest of `target`. Does nothing if that is empty.
  std::span<float> download(const Spans& tensors, std::span<float> target) const;
  void upload(const Spans& tensors, std::span<const float> source) const;

  Context& context_;
  nn::Kernels& kernels_;
  const Settings& settings_;
  Exchange& exchange_;
  Spans parameters_;
  const nn::Optimizer& optimizer_;
  double seconds_per_value_ = 0;
};

}  // namespace roundel::train
