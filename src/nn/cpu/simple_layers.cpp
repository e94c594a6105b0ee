// Flatten and dropout.
#include <algorithm>

#include "nn/cpu/operators.hpp"
#include "nn/maths/elements.hpp"

namespace roundel::nn::cpu {
namespace {

template <class Value>
void transpose_samples(int samples, std::int64_t rows, std::int64_t columns, const Value* from,
                       Value* to) {
  const std::int64_t size = rows * columns;
  if (rows == 1 || columns == 1) {
    std::copy_n(from, samples * size, to);
    return;
  }
  parallel_for(samples, size, [&](auto part) {
    for (std::int64_t start = part.begin * size; start < part.end * size; start += size) {
      for (std::int64_t column = 0; column < columns; ++column) {
        for (std::int64_t row = 0; row < rows; ++row) {
          to[start + column * rows + row] = from[start + row * columns + column];
        }
      }
    }
  });
}

/// The backward pass draws the mask again, so none is stored.
template <class Value>
void apply_dropout(const Operands& operands, const Node& node, const Value* from, Value* to) {
  const SampleShape& shape = node.input;
  if (!operands.training) {
    std::copy_n(from, operands.samples * shape.count(), to);
    return;
  }
  const float probability = node.attributes<Dropout>().rate;
  parallel_for(operands.samples, shape.count(), [&](auto part) {
    const std::int64_t area = shape.area();
    const std::int64_t channels = shape.channels;
    const float rate = probability;
    for (std::int64_t sample = part.begin; sample < part.end; ++sample) {
      const std::uint64_t key =
          dropout_key(operands.random_key, node.index, operands.sample_indices.address()[sample]);
      for (std::int64_t pixel = 0; pixel < area; ++pixel) {
        const std::int64_t start = (sample * area + pixel) * channels;
        for (std::int64_t channel = 0; channel < channels; ++channel) {
          to[start + channel] = Value(float(from[start + channel]) *
                                      dropout_factor(key, channel * area + pixel, rate));
        }
      }
    }
  });
}

}  // namespace

Plan plan_flatten(Workspace& workspace, const PlanRequest& request) {
  const std::int64_t area = request.node().input.area();
  const std::int64_t channels = request.node().input.channels;
  return with_value_type(workspace.stored, [&]<class Value>(Value) {
    return plan_unary([=](const Operands& operands, Activations from, Activations to,
                          bool backward) {
      transpose_samples(operands.samples, backward ? channels : area, backward ? area : channels,
                        values_in<Value>(from), values_in<Value>(to));
    });
  });
}

Plan plan_dropout(Workspace& workspace, const PlanRequest& request) {
  const Node& node = request.node();
  return with_value_type(workspace.stored, [&]<class Value>(Value) {
    return plan_unary([node](const Operands& operands, Activations from, Activations to, bool) {
      apply_dropout(operands, node, values_in<Value>(from), values_in<Value>(to));
    });
  });
}

}  // namespace roundel::nn::cpu
