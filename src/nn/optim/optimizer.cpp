#include "nn/optim/optimizer.hpp"

#include <cmath>

namespace roundel::nn {

Optimizer::Optimizer(Backend& backend, const OptimizerSettings& settings,
                     const std::vector<DeviceSpan<float>>& parameters,
                     const std::vector<DeviceSpan<float>>& gradients,
                     const std::vector<ParameterGroup>& groups)
    : backend_(backend), settings_(settings), state_(backend.memory().allocate<StepState>(1)) {
  set_state({.loss_scale = settings.scales_loss ? first_loss_scale : 1.0F});
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const ParameterGroup group = index < groups.size() ? groups[index] : ParameterGroup();
    const auto new_moment = [&] {
      if (!group.requires_grad) return DeviceSpan<float>();
      return moments_.emplace_back(backend.memory().allocate<float>(parameters[index].size()))
          .span();
    };
    const UpdateOperands tensor{parameters[index], gradients.at(index), new_moment(),
                                is_adam(settings.kind) ? new_moment() : DeviceSpan<float>()};
    tensors_.push_back(tensor);
    if (!group.requires_grad) continue;
    if (group.role != Role::statistic) trainable_.push_back(tensor);
    groups_[group].push_back(tensor);
  }
}

void Optimizer::step(double learning_rate, DeviceSpan<const float> totals, float sample_weight,
                     const GradientScaling& scaling) {
  OptimizerKernels& kernels = backend_.optimizer();
  const StepRule step_rule{
      sample_weight,         static_cast<float>(settings_.clip_norm.value_or(INFINITY)),
      settings_.scales_loss, scaling.gain,
      scaling.squares_share, settings_.betas};
  kernels.unscale_and_clip(trainable_, step_rule, totals, state_.span(),
                           scaling.sum_over_ranks ? &scaling.sum_over_ranks : nullptr);
  for (const auto& [group, tensors] : groups_) {
    const UpdateRule rule{
        .kind = settings_.kind,
        .learning_rate = static_cast<float>(learning_rate * group.learning_rate_scale),
        .momentum = static_cast<float>(settings_.momentum),
        .weight_decay = group.role == Role::weight ? static_cast<float>(settings_.weight_decay) : 0,
        .clip_value = static_cast<float>(settings_.clip_value.value_or(INFINITY)),
        .rates = settings_.betas,
    };
    kernels.update(tensors, group.role == Role::statistic ? moving_average : rule, state_.span());
  }
}

void Optimizer::rescale(DeviceSpan<float> values) {
  if (values.empty()) return;
  backend_.math().run(1, static_cast<std::int64_t>(values.size()),
                      Rescale{&state_.span().address()->scale_change, values.address()});
}

StepState Optimizer::state() const {
  StepState state;
  backend_.memory().download(&state, state_.span());
  return state;
}

void Optimizer::set_state(const StepState& state) {
  backend_.memory().upload(state_.span(), &state);
}

}  // namespace roundel::nn
