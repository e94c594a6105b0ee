// TensorKernels on the host: the input conversion, element-wise ops and the loss.
#include <algorithm>
#include <array>
#include <cstring>

#include "nn/cpu/operators.hpp"
#include "nn/cpu/team.hpp"
#include "nn/maths/cross_entropy.hpp"
#include "nn/maths/elements.hpp"

namespace roundel::nn::cpu {
namespace {

template <class Element, class Value, class Convert>
void import_as(const RawSamples& raw, const SampleShape& kept, Value* output, Convert value_of) {
  const auto* elements = reinterpret_cast<const Element*>(raw.data.address());
  parallel_for(raw.samples, kept.count(), [&](auto part) {
    const std::int64_t channels = kept.channels;
    const std::int64_t width = kept.width;
    for (std::int64_t plane = part.begin * channels; plane < part.end * channels; ++plane) {
      Value* image = output + plane / channels * kept.count() + plane % channels;
      for (std::int64_t row = 0; row < kept.height; ++row) {
        const Element* from = elements + plane * raw.shape.area() + row * raw.shape.width;
        Value* to = image + row * width * channels;
        for (std::int64_t column = 0; column < width; ++column) {
          to[column * channels] = Value(value_of(from[column], static_cast<int>(plane % channels)));
        }
      }
    }
  });
}

template <class Value>
void import_into(const RawSamples& raw, const SampleShape& kept, Value* to) {
  if (raw.type == SampleType::pixel) {
    import_as<std::uint8_t>(raw, kept, to,
                            [](std::uint8_t pixel, int) { return pixel_value(pixel); });
  } else if (raw.type == SampleType::photo) {
    import_as<std::uint8_t>(raw, kept, to,
                            [scale = raw.normalization](std::uint8_t pixel, int channel) {
                              return photo_value(pixel, channel, scale);
                            });
  } else {
    import_as<float>(raw, kept, to, [](float value, int) { return value; });
  }
}

/// Softmax cross-entropy of one row. Writes `scale` times its gradient unless that is null.
RowLoss host_row_loss(const float* logits, int classes, Target target, float scale,
                      float* gradient) {
  constexpr int worth_vectors = 2048;
  if (classes < worth_vectors) return row_loss(logits, classes, target, scale, gradient);
  const LaneTeam team;
  const float labelled = logits[target.label];
  SoftmaxSums sums{team.max(classes, [&](int at) { return logits[at]; }), 0, 0, 0};
  const float largest = sums.largest;
  // Of equal logits the first wins, as in outranks().
  const float* after = logits + target.label;
  sums.ahead = static_cast<int>(team.sum(target.label, [&](int at) {
    return logits[at] < labelled ? 0.0F : 1.0F;
  }) + team.sum(classes - target.label, [&](int at) {
    return after[at] <= labelled ? 0.0F : 1.0F;
  }));
  if (target.smoothing > 0) {
    sums.shortfalls = team.sum(classes, [&](int at) { return largest - logits[at]; });
  }
  const auto power = [&](int at) { return exponential(logits[at] - largest); };
  if (gradient == nullptr) {
    sums.exponentials = team.sum(classes, power);
    return loss_of(sums, labelled, classes, target);
  }
  sums.exponentials = team.sum(classes, [&](int at) { return gradient[at] = power(at); });
  const float share = scale / sums.exponentials;
  const float spread = scale * target.smoothing / static_cast<float>(classes);
  team.each(classes, [&](int at) { gradient[at] = gradient[at] * share - spread; });
  gradient[target.label] -= scale * (1 - target.smoothing);
  return loss_of(sums, labelled, classes, target);
}

class HostTensorKernels final : public TensorKernels {
 public:
  explicit HostTensorKernels(Workspace& workspace) : workspace_(workspace) {}

  std::size_t bytes(const SampleShape& shape, int samples) const override {
    return with_value_type(workspace_.stored, [](auto value) { return sizeof value; }) * samples *
           shape.count();
  }

  void import_samples(const RawSamples& raw, const SampleShape& kept, Activations output) override {
    with_value_type(workspace_.stored,
                    [&]<class Value>(Value) { import_into(raw, kept, values_in<Value>(output)); });
  }

  void add(Activations sums, Activations terms, std::int64_t count) override {
    with_value_type(workspace_.stored, [&]<class Value>(Value) {
      for_each_element(count, [sum = values_in<Value>(sums),
                               term = values_in<Value>(terms)](std::int64_t index) {
        sum[index] = Value(float(sum[index]) + float(term[index]));
      });
    });
  }

  void download(float* host, Activations values, std::int64_t count) override {
    with_value_type(workspace_.stored,
                    [&]<class Value>(Value) { convert(values_in<Value>(values), count, host); });
  }

  void copy_columns(const ColumnCopyOf<std::byte>& copy) override {
    parallel_for(copy.rows, copy.columns / 4, [&](auto part) {
      for (std::int64_t row = part.begin; row < part.end; ++row) {
        std::memcpy(copy.to + row * copy.to_stride, copy.from + row * copy.from_stride,
                    copy.columns);
      }
    });
  }

  void activate(const Activation& function, std::int64_t count, Activations input,
                Activations output) override {
    with_types(function, [&]<class Function, class Value>(Function, Value) {
      for_each_element(count, [from = values_in<Value>(input),
                               to = values_in<Value>(output)](std::int64_t index) {
        to[index] = Value(Function::forward(float(from[index])));
      });
    });
  }

  void activate_backward(const Activation& function, std::int64_t count, Activations saved,
                         Activations output_gradient, Activations input_gradient) override {
    with_types(function, [&]<class Function, class Value>(Function, Value) {
      for_each_element(
          count, [values = values_in<Value>(saved), from = values_in<Value>(output_gradient),
                  to = values_in<Value>(input_gradient)](std::int64_t index) {
            to[index] = Value(Function::backward(float(values[index]), float(from[index])));
          });
    });
  }

  void cross_entropy(const LossOperands& operands) override {
    if (workspace_.stored == Precision::fp32) return loss_on_floats(operands);
    const std::int64_t count = std::int64_t{operands.rows} * operands.stride;
    const std::size_t bytes = sizeof(float) * count;
    workspace_.activations.reserve(2 * bytes);
    LossOperands wide = operands;
    wide.logits = {workspace_.activations.as<std::byte>(), bytes};
    convert(values_in<BFloat16>(operands.logits), count, floats(wide.logits));
    if (operands.logit_gradient.empty()) return loss_on_floats(wide);
    wide.logit_gradient = {wide.logits.address() + bytes, bytes};
    loss_on_floats(wide);
    convert(floats(wide.logit_gradient), count, values_in<BFloat16>(operands.logit_gradient));
  }

 private:
  template <class Body>
  void with_types(const Activation& function, const Body& body) const {
    with_value_type(workspace_.stored, [&](auto value) {
      std::visit([&](auto chosen) { body(chosen, value); }, function);
    });
  }

  void loss_on_floats(const LossOperands& operands) {
    workspace_.lists.reserve(sizeof(RowLoss) * operands.rows);
    auto* rows = workspace_.lists.as<RowLoss>();
    const float scale = operands.gradient_scale *
                        (operands.loss_scale.empty() ? 1.0F : *operands.loss_scale.address());
    parallel_for(operands.rows, operands.classes, [&](auto part) {
      for (std::int64_t row = part.begin; row < part.end; ++row) {
        const std::int64_t start = row * operands.stride;
        rows[row] = host_row_loss(
            floats(operands.logits) + start, operands.classes,
            {operands.labels.address()[row], operands.label_smoothing}, scale,
            operands.logit_gradient.empty() ? nullptr : floats(operands.logit_gradient) + start);
      }
    });
    std::array<double, total_count> totals{};
    for (int row = 0; row < operands.rows; ++row) {
      totals[total_loss] += rows[row].loss;
      totals[total_correct] += rows[row].correct ? 1 : 0;
      totals[total_in_top_five] += rows[row].in_top_five ? 1 : 0;
      totals[total_targets] += 1;
    }
    std::copy(totals.begin(), totals.end(), operands.totals.address());
  }

  Workspace& workspace_;
};

}  // namespace

std::unique_ptr<TensorKernels> make_tensor_kernels(Workspace& workspace) {
  return std::make_unique<HostTensorKernels>(workspace);
}

}  // namespace roundel::nn::cpu
