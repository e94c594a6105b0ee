#include "nn/optim/optimizer.hpp"

#include <cmath>

namespace roundel::nn {

Optimizer::Optimizer(Kernels& kernels, const OptimizerSettings& settings,
                     const std::vector<DeviceSpan<float>>& parameters,
                     const std::vector<DeviceSpan<float>>& gradients,
                     const std::vector<Role>& roles)
    : kernels_(kernels), settings_(settings), state_(kernels.allocate<StepState>(1)) {
  set_state({.loss_scale = settings.scales_loss ? first_loss_scale : 1.0F});
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const auto new_moment = [&] {
      return moments_.emplace_back(kernels.allocate<float>(parameters[index].size())).span();
    };
    const UpdateOperands tensor{parameters[index], gradients.at(index), new_moment(),
                                is_adam(settings.kind) ? new_moment() : DeviceSpan<float>()};
    const Role role = index < roles.size() ? roles[index] : Role::weight;
    tensors_.push_back(tensor);
    if (role != Role::statistic) learned_.push_back(tensor);
    (role == Role::weight ? weights_ : role == Role::norm ? norms_ : statistics_).push_back(tensor);
  }
}

void Optimizer::step(double rate, DeviceSpan<const float> totals, float sample_weight,
                     const Teamwork& teamwork) {
  const StepRule verdict{sample_weight, static_cast<float>(settings_.clip_norm.value_or(INFINITY)),
                         settings_.scales_loss, teamwork.gain, teamwork.squares_share};
  kernels_.judge(learned_, verdict, totals, state_.span(),
                 teamwork.sum_over_ranks ? &teamwork.sum_over_ranks : nullptr);
  UpdateRule rule{
      .kind = settings_.kind,
      .rate = static_cast<float>(rate),
      .momentum = static_cast<float>(settings_.momentum),
      .weight_decay = static_cast<float>(settings_.weight_decay),
      .clip_value = static_cast<float>(settings_.clip_value.value_or(INFINITY)),
  };
  kernels_.update(weights_, rule, state_.span());
  rule.weight_decay = 0.0F;
  kernels_.update(norms_, rule, state_.span());
  kernels_.update(statistics_, moving_average, state_.span());
}

void Optimizer::rescale(DeviceSpan<float> values) {
  if (values.empty()) return;
  kernels_.rows().run(1, static_cast<std::int64_t>(values.size()),
                      Rescale{&state_.span().address()->scale_change, values.address()});
}

StepState Optimizer::state() const {
  StepState state;
  kernels_.download(&state, state_.span());
  return state;
}

void Optimizer::set_state(const StepState& state) { kernels_.upload(state_.span(), &state); }

}  // namespace roundel::nn
