// Flatten and dropout.
#include <algorithm>

#include "nn/cpu/operators.hpp"
#include "nn/cpu/stored_values.hpp"
#include "nn/maths/elements.hpp"

namespace roundel::nn::cpu {
namespace {

template <class Value>
class FlattenOperator final : public Operator {
 public:
  explicit FlattenOperator(const Node& node) : input_(node.input) {}

  void forward(const Operands& operands) override {
    transpose(operands.samples, input_.area(), input_.channels, values_in<Value>(operands.input()),
              values_in<Value>(operands.output()));
  }

  void backward(const Operands& operands) override {
    transpose(operands.samples, input_.channels, input_.area(),
              values_in<Value>(operands.output_gradient()),
              values_in<Value>(operands.input_gradient()));
  }

 private:
  static void transpose(int samples, std::int64_t rows, std::int64_t columns, const Value* from,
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

  SampleShape input_;
};

/// The backward pass draws the mask again, so none is stored.
template <class Value>
class DropoutOperator final : public Operator {
 public:
  explicit DropoutOperator(const Node& node)
      : extent_(node.input), rate_(node.attributes<Dropout>().rate), layer_(node.index) {}

  void forward(const Operands& operands) override {
    apply(operands, values_in<Value>(operands.input()), values_in<Value>(operands.output()));
  }

  void backward(const Operands& operands) override {
    apply(operands, values_in<Value>(operands.output_gradient()),
          values_in<Value>(operands.input_gradient()));
  }

 private:
  void apply(const Operands& operands, const Value* from, Value* to) const {
    if (!operands.training) {
      std::copy_n(from, operands.samples * extent_.count(), to);
      return;
    }
    parallel_for(operands.samples, extent_.count(), [&](auto part) {
      const std::int64_t area = extent_.area();
      const std::int64_t channels = extent_.channels;
      const float rate = rate_;
      for (std::int64_t sample = part.begin; sample < part.end; ++sample) {
        const std::uint64_t key =
            dropout_key(operands.random_key, layer_, operands.sample_indices.address()[sample]);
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

  SampleShape extent_;
  float rate_;
  int layer_;
};

}  // namespace

Plan plan_flatten(Workspace& workspace, const PlanRequest& request) {
  return {make_operator<FlattenOperator>(workspace.stored, request.node())};
}

Plan plan_dropout(Workspace& workspace, const PlanRequest& request) {
  return {make_operator<DropoutOperator>(workspace.stored, request.node())};
}

}  // namespace roundel::nn::cpu
