#include "models/head.hpp"

#include <algorithm>

namespace roundel::models {

std::vector<GrowingAxis> growing_axes(const Model& model, ModelOptions options, ModelSize size) {
  const std::vector<nn::Parameter> before = model.build(options).parameters();
  ++(options.*size);
  std::vector<nn::Parameter> after;
  try {
    after = model.build(options).parameters();
  } catch (const nn::ShapeError&) {
    return {};  // The model exists at only one size.
  }
  std::vector<GrowingAxis> axes;
  for (std::size_t parameter = 0; parameter < before.size(); ++parameter) {
    const std::vector<std::int64_t>& shape = before[parameter].shape;
    const auto grown = std::ranges::find(after, before[parameter].name, &nn::Parameter::name);
    if (grown == after.end() || grown->shape.size() != shape.size()) continue;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t step = grown->shape[axis] - shape[axis];
      if (step > 0) axes.push_back({parameter, axis, step});
    }
  }
  return axes;
}

std::vector<GrowingAxis> find_head(const Model& model, const ModelOptions& options) {
  std::vector<GrowingAxis> head = growing_axes(model, options, &ModelOptions::classes);
  if (!head.empty()) return head;
  const nn::Graph graph = model.build(options);
  const auto last = std::find_if(graph.nodes().rbegin(), graph.nodes().rend(),
                                 [](const nn::Node& node) { return !node.parameters.empty(); });
  if (last == graph.nodes().rend()) return head;
  for (const std::size_t parameter : last->parameters) head.push_back({parameter, 0, 1});
  return head;
}

const GrowingAxis* axis_in(const std::vector<GrowingAxis>& axes, std::size_t parameter) {
  const auto found = std::ranges::find(axes, parameter, &GrowingAxis::parameter);
  return found == axes.end() ? nullptr : &*found;
}

}  // namespace roundel::models
