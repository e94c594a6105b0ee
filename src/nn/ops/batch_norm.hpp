// Batch norm, with the Add and the ReLU, or the SiLU, that may follow it, for host and device.
// Activations are rows of channels. A back end supplies the loops over them, in the type that it
// keeps them in:
//
//   forward:  sum the inputs and their squares over the rows; prepare_forward() for each channel;
//             normalised_value() for each value
//   backward: sum the gradients, and their products with the centred inputs; write_gradients() and
//             then prepare_backward() for each channel; norm_input_gradient() for each value
//
// Synchronised batch norm adds up the sums of all ranks before each prepare step. Sums are doubles,
// so the variance can come from one pass.
//
// A norm whose running statistics are frozen uses them in training too, as PyTorch's does in eval
// mode. They are then constants, so the ranks have nothing to add up.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/portable.hpp"
#include "nn/backend/operator.hpp"
#include "nn/maths/activations/silu.hpp"
#include "nn/maths/elements.hpp"

namespace roundel::nn {

/// A synchronised batch norm sums two values for each channel, and a count.
constexpr std::size_t norm_sum_count(int channels) {
  return 2 * static_cast<std::size_t>(channels) + 1;
}

enum NormParameter : std::uint8_t { norm_scale, norm_shift, norm_mean, norm_variance };

/// A batch norm, and which of the ops after it are fused with it.
struct NormFusion {
  explicit NormFusion(const PlanRequest& request)
      : shape(request.node().input),
        epsilon(request.node().attributes<BatchNorm>().epsilon),
        residual(request.fuses("add")),
        with_relu(request.fuses("relu")),
        with_silu(request.fuses("silu")),
        frozen_statistics(request.is_frozen(norm_mean) && request.is_frozen(norm_variance)),
        frozen_affine(request.is_frozen(norm_scale) && request.is_frozen(norm_shift)) {}

  Plan plan(std::unique_ptr<Operator> implementation) const {
    return {.implementation = std::move(implementation),
            .saves_input = true,
            .saves_output = residual && with_relu,
            .saved_bytes = sizeof(double) * norm_sum_count(shape.channels) +
                           sizeof(float) * saved_vectors * shape.channels,
            .synchronized_sums = frozen_statistics ? 0 : norm_sum_count(shape.channels)};
  }

  static constexpr std::size_t saved_vectors = 6;  ///< Even, to align the doubles after them.

  SampleShape shape;
  float epsilon;
  bool residual;
  bool with_relu;
  bool with_silu;  ///< Never with an Add.
  bool frozen_statistics;
  bool frozen_affine;  ///< Both the scale and the shift are frozen.
};

ROUNDEL_HOST_DEVICE inline float normalised_value(float input, float mean, float gain,
                                                  float shift) {
  return (input - mean) * gain + shift;
}

ROUNDEL_HOST_DEVICE inline float norm_input_gradient(float passed_gradient, float centred_input,
                                                     float gain, float mean_gradient, float slope) {
  return gain * (passed_gradient - mean_gradient - centred_input * slope);
}

struct Terms {
  double first;
  double second;
};

struct NormOperands {
  NormOperands(const NormFusion& fusion, const Operands& operands)
      : channels(fusion.shape.channels),
        rows(operands.samples * fusion.shape.area()),
        epsilon(fusion.epsilon),
        share(operands.share),
        batch_statistics(operands.training && !fusion.frozen_statistics),
        residual(fusion.residual),
        with_relu(fusion.with_relu),
        with_silu(fusion.with_silu),
        input(operands.inputs.front().address()),
        addend(operands.inputs.back().address()),
        output(operands.output().address()),
        output_gradient(operands.output_gradient().address()),
        input_gradient(operands.input_gradients.front().address()),
        addend_gradient(operands.input_gradients.back().address()),
        mean(floats(operands.saved)),
        unbiased_variance(mean + channels),
        inverse_deviation(unbiased_variance + channels),
        gain(inverse_deviation + channels),
        mean_gradient(gain + channels),
        slope(mean_gradient + channels),
        sums(reinterpret_cast<double*>(slope + channels)) {
    for (int index = 0; index < parameter_count; ++index) {
      parameters[index] = operands.parameters[index].address();
      gradients[index] = operands.parameter_gradients[index].address();
    }
  }

  ROUNDEL_HOST_DEVICE void prepare_forward(int channel) const {
    double variance = parameters[norm_variance][channel];
    mean[channel] = parameters[norm_mean][channel];
    if (batch_statistics) {
      const double count = sums[2 * channels];
      const double average = sums[channel] / count;
      variance = sums[channels + channel] / count - average * average;
      variance = variance < 0 ? 0 : variance;
      mean[channel] = static_cast<float>(average);
      unbiased_variance[channel] =
          static_cast<float>(count > 1 ? variance * count / (count - 1) : 0);
    }
    inverse_deviation[channel] = static_cast<float>(1 / sqrt(variance + epsilon));
    gain[channel] = inverse_deviation[channel] * parameters[norm_scale][channel];
  }

  ROUNDEL_HOST_DEVICE void write_gradients(int channel) const {
    gradients[norm_scale][channel] =
        static_cast<float>(sums[channels + channel]) * inverse_deviation[channel];
    gradients[norm_shift][channel] = static_cast<float>(sums[channel]);
    if (!batch_statistics) return;
    gradients[norm_mean][channel] = share * mean[channel];
    gradients[norm_variance][channel] = share * unbiased_variance[channel];
  }

  ROUNDEL_HOST_DEVICE void prepare_backward(int channel) const {
    if (!batch_statistics) {
      mean_gradient[channel] = slope[channel] = 0;
      return;
    }
    const double count = sums[2 * channels];
    const double inverse = inverse_deviation[channel];
    mean_gradient[channel] = static_cast<float>(sums[channel] / count);
    slope[channel] = static_cast<float>(sums[channels + channel] / count * inverse * inverse);
  }

  static constexpr int parameter_count = norm_variance + 1;

  int channels;
  std::int64_t rows;
  float epsilon;
  float share;
  bool batch_statistics, residual, with_relu, with_silu;
  const void *input, *addend;
  void *output, *output_gradient;
  void *input_gradient, *addend_gradient;
  const float* parameters[parameter_count]{};
  float* gradients[parameter_count]{};
  /// These come first in the saved memory, so that they are aligned as the rows are.
  float *mean, *unbiased_variance, *inverse_deviation, *gain, *mean_gradient, *slope;
  /// Each channel's first terms, each channel's second terms, and the number of rows.
  double* sums;
};

inline void synchronise(const Operands& operands, const NormOperands& norm) {
  if (operands.sum_over_ranks == nullptr || !norm.batch_statistics) return;
  (*operands.sum_over_ranks)({norm.sums, norm_sum_count(norm.channels)});
}

}  // namespace roundel::nn
