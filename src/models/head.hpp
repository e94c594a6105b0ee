// Finds the parameters of a model that depend on one of its sizes, such as those of its head.
#pragma once

#include <cstdint>
#include <vector>

#include "roundel/train/model.hpp"

namespace roundel::models {

/// One of a model's sizes, such as its number of classes.
using ModelSize = int ModelOptions::*;

/// An axis of a parameter that grows with one of the model's sizes.
struct GrowingAxis {
  std::size_t parameter;  ///< An index into Graph::parameters().
  std::size_t axis;
  std::int64_t step;  ///< How much the axis grows when the size grows by one.
};

/// Finds those axes by building the model at two sizes, so it works for users' models too.
std::vector<GrowingAxis> growing_axes(const Model& model, ModelOptions options, ModelSize size);

/// The head is every parameter that grows with the classes, or else the model's last layer.
std::vector<GrowingAxis> find_head(const Model& model, const ModelOptions& options);

/// Returns null unless that parameter is among the axes.
const GrowingAxis* axis_in(const std::vector<GrowingAxis>& axes, std::size_t parameter);

}  // namespace roundel::models
