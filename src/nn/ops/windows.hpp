// Where the windows of a pooling layer lie, for host and device.
#pragma once

#include "base/portable.hpp"
#include "roundel/train/graph.hpp"

namespace roundel::nn {

/// The windows along the rows, or along the columns. They are numbered by their output.
struct WindowAxis {
  int inputs;
  int outputs;
  int size;  ///< 0 for adaptive windows.
  int stride;
  int padding;

  ROUNDEL_HOST_DEVICE int begin(int window) const {
    if (size == 0) return window * inputs / outputs;
    return window * stride > padding ? window * stride - padding : 0;
  }
  ROUNDEL_HOST_DEVICE int end(int window) const {
    if (size == 0) return ((window + 1) * inputs + outputs - 1) / outputs;
    return window * stride - padding + size < inputs ? window * stride - padding + size : inputs;
  }
  /// Padding included.
  ROUNDEL_HOST_DEVICE int length(int window) const {
    return size == 0 ? end(window) - begin(window) : size;
  }

  /// The windows that cover an input start here, and go on while reaches() holds.
  ROUNDEL_HOST_DEVICE int first_over(int input) const {
    if (size == 0) return input * outputs / inputs;
    return input + padding < size ? 0 : (input + padding - size) / stride + 1;
  }
  ROUNDEL_HOST_DEVICE bool reaches(int window, int input) const {
    return window < outputs && begin(window) <= input;
  }
};

struct Windows {
  /// Of any pooling layer.
  explicit Windows(const Node& node) : rows{node.input.height, node.output.height, 0, 0, 0} {
    const auto take = [&](const auto* pool) {
      if (pool != nullptr)
        rows = {rows.inputs, rows.outputs, pool->window, pool->stride, pool->padding};
    };
    take(std::get_if<MaxPool>(&node.layer));
    take(std::get_if<AveragePool>(&node.layer));
    columns = {node.input.width, node.output.width, rows.size, rows.stride, rows.padding};
  }

  /// What an average multiplies each input of a window by.
  ROUNDEL_HOST_DEVICE float share(int row, int column) const {
    return 1.0F / static_cast<float>(rows.length(row) * columns.length(column));
  }

  WindowAxis rows;
  WindowAxis columns{};
};

}  // namespace roundel::nn
