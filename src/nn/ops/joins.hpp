// Add and Concatenate, for any back end that keeps activations as rows of channels.
#pragma once

#include <cstdint>
#include <functional>

#include "nn/backend/kernels.hpp"

namespace roundel::nn {

/// Copies `columns` values of each row from one matrix to another.
template <class Unit>
struct ColumnCopyOf {
  std::int64_t rows;
  std::int64_t columns;
  const Unit* from;
  std::int64_t from_stride;
  Unit* to;
  std::int64_t to_stride;
};

/// A back end with several types may copy in a smaller `Unit`, of which a value takes `units`.
template <class Unit>
class JoinOf final : public Operator {
 public:
  using Copy = std::function<void(const ColumnCopyOf<Unit>&)>;

  JoinOf(Kernels& kernels, Node node, Copy copy, std::int64_t units = 1)
      : kernels_(kernels), node_(std::move(node)), copy_(std::move(copy)), units_(units) {}

  void forward(const Operands& operands) override {
    const std::int64_t rows = operands.samples * node_.output.area();
    Unit* to = units_in(operands.output);
    for (std::size_t index = 0; index < (adds() ? 1 : node_.sources.size()); ++index) {
      const std::int64_t columns = width_of(node_.sources[index].extent);
      copy_({rows, columns, units_in(operands.inputs[index]), columns, to, width_of(node_.output)});
      to += columns;
    }
    if (adds()) {
      kernels_.add_activations(operands.output, operands.inputs[1], rows * node_.output.channels);
    }
  }

  void backward(const Operands& operands) override {
    const std::int64_t rows = operands.samples * node_.output.area();
    const Unit* from = units_in(operands.output_gradient);
    for (std::size_t index = 0; index < node_.sources.size(); ++index) {
      const std::int64_t columns = width_of(node_.sources[index].extent);
      if (const Activations to = operands.input_gradients[index]; !to.empty()) {
        copy_({rows, columns, from, width_of(node_.output), units_in(to), columns});
      }
      if (!adds()) from += columns;
    }
  }

 private:
  static Unit* units_in(Activations values) { return reinterpret_cast<Unit*>(values.address()); }
  std::int64_t width_of(const Extent& extent) const { return units_ * extent.channels; }
  bool adds() const { return std::holds_alternative<Add>(node_.layer); }

  Kernels& kernels_;
  Node node_;
  Copy copy_;
  std::int64_t units_;
};

}  // namespace roundel::nn
