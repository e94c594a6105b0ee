// Where the windows of a pooling or a convolution lie.
#pragma once

#include <optional>

#include "base/portable.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {

struct Window {
  Sides size;
  int stride;
  Sides padding;
};

/// Empty unless the op is a convolution or a pooling with a fixed window.
inline std::optional<Window> window_of(const Op& op) {
  if (const auto* layer = std::any_cast<Convolution>(&op.attributes)) {
    return Window{layer->kernel, layer->stride, layer->padding};
  }
  if (const auto* pool = std::any_cast<MaxPool>(&op.attributes)) {
    return Window{pool->window, pool->stride, pool->padding};
  }
  if (const auto* pool = std::any_cast<AveragePool>(&op.attributes)) {
    return Window{pool->window, pool->stride, pool->padding};
  }
  return std::nullopt;
}

inline bool is_depthwise(const Node& convolution) {
  return convolution.attributes<Convolution>().groups > 1;
}

/// The shape rule of those ops.
TensorType slide_window(const OpCall& call, int channels);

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
  /// The length counts the padding.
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
  explicit Windows(const Node& node) : rows{node.input.height, node.output.height, 0, 0, 0} {
    if (const std::optional<Window> window = window_of(node.op)) {
      rows = {rows.inputs, rows.outputs, window->size.height, window->stride,
              window->padding.height};
    }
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
