// Crops the input of a chain of ops to the part that can reach its output.
#include "nn/ops/pooling.hpp"

namespace roundel::nn {
namespace {

/// The part of a node's input that the `used` part of its output needs, if the rest can be cut.
std::optional<SampleShape> used_input(const Node& node, const SampleShape& used) {
  if (node.sources.size() > 1 || node.sources[0].node != node.index - 1) return std::nullopt;
  if (node.op.name == "relu") return used;
  // With padding, zeros would stand in for the values that were cut.
  if (const auto window = window_of(node.op);
      window && window->padding.height == 0 && window->padding.width == 0) {
    return SampleShape{node.input.channels,
                       (used.height - 1) * window->stride + window->size.height,
                       (used.width - 1) * window->stride + window->size.width};
  }
  if (node.op.name == "flatten" || node.input.area() == 1) return node.input;
  return std::nullopt;
}

}  // namespace

Graph Graph::without_unused_border() const {
  std::optional<SampleShape> used = output();
  for (auto node = nodes_.rbegin(); used && node != nodes_.rend(); ++node) {
    used = used_input(*node, *used);
  }
  if (!used || inputs_.size() > 1 || !inputs_[0].channels_first || !outputs_.empty()) return *this;
  Graph cropped(*used);
  for (const Node& node : nodes_) {
    cropped.apply(node.op, {cropped.tip()});
    cropped.nodes_.back().layer = node.layer;
    cropped.nodes_.back().parameters = node.parameters;
  }
  cropped.parameters_ = parameters_;
  return cropped;
}

}  // namespace roundel::nn
