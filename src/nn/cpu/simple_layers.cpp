// The layers that have neither parameters nor windows.
#include <algorithm>

#include "nn/cpu/operators.hpp"
#include "nn/cpu/stored_values.hpp"
#include "nn/ops/joins.hpp"
#include "nn/ops/layer_maths.hpp"

namespace roundel::nn::onednn {
namespace {

template <class Value>
class Rectifier final : public Operator {
 public:
  explicit Rectifier(const Node& node) : size_(node.input.count()) {}

  void forward(const Operands& operands) override {
    const Value* input = values_in<Value>(operands.input());
    auto* output = values_in<Value>(operands.output);
    for_each_element(operands.samples * size_,
                     [=](std::int64_t index) { output[index] = Value(relu(float(input[index]))); });
  }

  void backward(const Operands& operands) override {
    const Value* output = values_in<Value>(operands.output);
    const Value* gradient = values_in<Value>(operands.output_gradient);
    auto* result = values_in<Value>(operands.input_gradient());
    for_each_element(operands.samples * size_, [=](std::int64_t index) {
      result[index] = Value(relu_gradient(float(output[index]), float(gradient[index])));
    });
  }

 private:
  std::int64_t size_;
};

template <class Value>
class Flattener final : public Operator {
 public:
  explicit Flattener(const Node& node) : input_(node.input) {}

  void forward(const Operands& operands) override {
    transpose(operands.samples, input_.area(), input_.channels, values_in<Value>(operands.input()),
              values_in<Value>(operands.output));
  }

  void backward(const Operands& operands) override {
    transpose(operands.samples, input_.channels, input_.area(),
              values_in<Value>(operands.output_gradient),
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

  Extent input_;
};

/// The backward pass draws the mask again, so none is stored.
template <class Value>
class Dropper final : public Operator {
 public:
  explicit Dropper(const Node& node)
      : extent_(node.input), rate_(std::get<Dropout>(node.layer).rate), layer_(node.index) {}

  void forward(const Operands& operands) override {
    apply(operands, values_in<Value>(operands.input()), values_in<Value>(operands.output));
  }

  void backward(const Operands& operands) override {
    apply(operands, values_in<Value>(operands.output_gradient),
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

  Extent extent_;
  float rate_;
  int layer_;
};

template <class Value>
void copy_columns(const ColumnCopyOf<Value>& copy) {
  parallel_for(copy.rows, copy.columns, [&](auto part) {
    for (std::int64_t row = part.begin; row < part.end; ++row) {
      std::copy_n(copy.from + row * copy.from_stride, copy.columns, copy.to + row * copy.to_stride);
    }
  });
}

}  // namespace

Plan plan_relu(const Node& node, Precision stored) {
  return {.implementation = make_operator<Rectifier>(stored, node), .rereads_input = false};
}

Plan plan_flatten(const Node& node, Precision stored) {
  return plan_forgetful(make_operator<Flattener>(stored, node));
}

Plan plan_dropout(const Node& node, Precision stored) {
  return plan_forgetful(make_operator<Dropper>(stored, node));
}

Plan plan_join(Kernels& kernels, const Node& node, Precision stored) {
  return with_value_type(stored, [&]<class Value>(Value) {
    return plan_forgetful(std::make_unique<JoinOf<Value>>(kernels, node, copy_columns<Value>));
  });
}

}  // namespace roundel::nn::onednn
