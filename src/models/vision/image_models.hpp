// The builders of torchvision's and timm's models.
#pragma once

#include <cmath>

#include "roundel/train/model.hpp"

namespace roundel::models {

nn::Graph build_efficientnet_b0(const ModelOptions& options);
nn::Graph build_inception3(const ModelOptions& options);
nn::Graph build_vgg16(const ModelOptions& options);

/// He initialisation, which preserves the gradient's variance.
inline nn::Distribution he_normal(int fan_out) {
  return {nn::Distribution::normal, std::sqrt(2 / static_cast<float>(fan_out))};
}

inline nn::Graph& add_he_convolution(nn::Graph& graph, const nn::Convolution& layer,
                                     const std::string& name) {
  const int fan_out = layer.channels / layer.groups * layer.kernel.height * layer.kernel.width;
  return graph.add(layer, name).start(name + ".weight", he_normal(fan_out));
}

/// Adds a linear layer whose weights start close to zero.
inline nn::Graph& add_small_init_linear(nn::Graph& graph, int features, const std::string& name) {
  return graph.add(nn::Linear{features}, name)
      .start(name + ".weight", {nn::Distribution::normal, 0.01F})
      .start(name + ".bias", {});
}

/// Adds global average pooling, dropout and a linear layer.
inline nn::Graph& add_pooled_head(nn::Graph& graph, const ModelOptions& options,
                                  const std::string& name = "fc") {
  graph.add(nn::AdaptiveAveragePool{1});
  if (options.dropout > 0) graph.add(nn::Dropout{options.dropout});
  return add_small_init_linear(graph, options.classes, name);
}

}  // namespace roundel::models
