// An optimizer's state, and its step: judge, clip by norm, clip by value, update. It also keeps the
// running statistics of norms.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nn/backend/kernels.hpp"

namespace roundel::nn {

struct OptimizerSettings {
  OptimizerKind kind = OptimizerKind::sgd;
  double momentum = 0;
  double weight_decay = 0;
  std::optional<double> clip_norm = {};
  std::optional<double> clip_value = {};
  bool scales_loss = false;
};

/// How this rank's gradients stand to those of the job. By default they are the job's.
struct Teamwork {
  SumOverRanks sum_over_ranks = {};  ///< Empty if all ranks hold the same gradients.
  float gain = 1.0F;
  float squares_share = 1.0F;
};

class Optimizer {
 public:
  /// Parameters beyond `roles` are weights.
  Optimizer(Kernels& kernels, const OptimizerSettings& settings,
            const std::vector<DeviceSpan<float>>& parameters,
            const std::vector<DeviceSpan<float>>& gradients, const std::vector<Role>& roles = {});

  /// `totals` and the gradients are those of the whole step, whose passes had this `sample_weight`.
  /// Leaves them as they are, and reads nothing back to the host.
  void step(double rate, DeviceSpan<const float> totals, float sample_weight,
            const Teamwork& teamwork = {});

  /// For the passes of the next step.
  DeviceSpan<const float> loss_scale() const {
    return {reinterpret_cast<const float*>(state_.span().address()), 1};
  }

  /// Brings remains of the last step's gradients to the next step's loss scale.
  void rescale(DeviceSpan<float> values);

  /// The moments and state() are all that it remembers.
  const std::vector<UpdateOperands>& tensors() const { return tensors_; }
  /// Waits for the back end.
  StepState state() const;
  void set_state(const StepState& state);

 private:
  Kernels& kernels_;
  OptimizerSettings settings_;
  Buffer<StepState> state_;
  std::vector<Buffer<float>> moments_;
  std::vector<UpdateOperands> tensors_;
  std::vector<UpdateOperands> learned_, weights_, norms_, statistics_;
};

}  // namespace roundel::nn
