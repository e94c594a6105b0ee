// The tensors that a file is to hold. Their values come in pieces, so that none need be copied.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "data/formats/safetensors.hpp"
#include "roundel/train/graph.hpp"

namespace roundel::train {

/// The names and shapes of fp32 tensors.
using TensorLayout = std::vector<data::TensorToStore>;

using FloatSink = std::function<void(std::span<const float> piece)>;
/// Gives the values of one tensor of a layout to the sink, in order and as PyTorch lays them out.
using TensorValues = std::function<void(std::size_t tensor, const FloatSink&)>;

inline TensorLayout weights_layout(const nn::Graph& graph) {
  TensorLayout layout;
  for (const nn::Parameter& parameter : graph.parameters()) {
    if (parameter.is_saved) layout.push_back({parameter.name, "F32", parameter.shape});
  }
  return layout;
}

inline std::size_t count_values(const TensorLayout& layout) {
  std::size_t bytes = 0;
  for (const data::TensorToStore& tensor : layout) bytes += tensor.bytes();
  return bytes / sizeof(float);
}

/// `values` holds the tensors end to end, and must outlive the result.
inline TensorValues values_in(const TensorLayout& layout, std::span<const float> values) {
  std::vector<std::span<const float>> tensors;
  for (const data::TensorToStore& tensor : layout) {
    tensors.push_back(values.first(tensor.bytes() / sizeof(float)));
    values = values.subspan(tensors.back().size());
  }
  return [tensors](std::size_t tensor, const FloatSink& sink) { sink(tensors[tensor]); };
}

/// Gives the first `count` tensors end to end.
inline void give_bytes(const TensorValues& values, std::size_t count, const data::ByteSink& sink) {
  for (std::size_t tensor = 0; tensor < count; ++tensor) {
    values(tensor, [&](std::span<const float> piece) { sink(data::bytes_of(piece)); });
  }
}

/// Whether there is neither a NaN nor an infinity among the values.
bool all_finite(std::span<const float> values);

}  // namespace roundel::train
