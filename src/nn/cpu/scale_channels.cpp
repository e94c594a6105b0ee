// Scales each channel of an image by a factor of the sample's own.
#include "nn/cpu/operators.hpp"

namespace roundel::nn::cpu {
namespace {

template <class Value>
class ScaleChannels final : public Operator {
 public:
  ScaleChannels(const PlanRequest& request, Scratch& sums)
      : shape_(request.node().input), sums_(sums) {
    sums.reserve(sizeof(float) * request.capacity * shape_.channels);
  }

  void forward(const Operands& operands) override {
    scale(operands, operands.input(), operands.output());
  }

  void backward(const Operands& operands) override {
    if (!operands.input_gradients[1].empty()) write_factor_gradient(operands);
    if (operands.input_gradient().empty()) return;
    scale(operands, operands.output_gradient(), operands.input_gradient());
  }

 private:
  void scale(const Operands& operands, Activations values, Activations result) const {
    parallel_for(operands.samples * shape_.area(), shape_.channels, [&](auto part) {
      const std::int64_t channels = shape_.channels;
      for (std::int64_t pixel = part.begin; pixel < part.end; ++pixel) {
        const Value* factors =
            values_in<Value>(operands.inputs[1]) + pixel / shape_.area() * channels;
        const Value* from = values_in<Value>(values) + pixel * channels;
        Value* to = values_in<Value>(result) + pixel * channels;
#pragma omp simd
        for (std::int64_t channel = 0; channel < channels; ++channel) {
          to[channel] = Value(float(from[channel]) * float(factors[channel]));
        }
      }
    });
  }

  void write_factor_gradient(const Operands& operands) const {
    parallel_for(operands.samples, shape_.count(), [&](auto part) {
      const std::int64_t channels = shape_.channels;
      const Value* input = values_in<Value>(operands.input());
      const Value* gradient = values_in<Value>(operands.output_gradient());
      for (std::int64_t sample = part.begin; sample < part.end; ++sample) {
        float* sums = sums_.as<float>() + sample * channels;
        std::fill_n(sums, channels, 0.0F);
        const std::int64_t end = (sample + 1) * shape_.count();
        for (std::int64_t at = sample * shape_.count(); at < end; at += channels) {
#pragma omp simd
          for (std::int64_t channel = 0; channel < channels; ++channel) {
            sums[channel] += float(input[at + channel]) * float(gradient[at + channel]);
          }
        }
      }
    });
    convert(sums_.as<float>(), std::int64_t{operands.samples} * shape_.channels,
            values_in<Value>(operands.input_gradients[1]));
  }

  SampleShape shape_;
  Scratch& sums_;
};

}  // namespace

Plan plan_scale_channels(Workspace& workspace, const PlanRequest& request) {
  return with_value_type(workspace.stored, [&]<class Value>(Value) {
    return Plan{.implementation = std::make_unique<ScaleChannels<Value>>(request, workspace.lists),
                .saves_input = true,
                .saves_other_inputs = true};
  });
}

}  // namespace roundel::nn::cpu
