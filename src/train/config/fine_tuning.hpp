// Applies --freeze and --backbone-lr to a graph. The backbone is all but the head.
#pragma once

#include <string>

#include "roundel/train/model.hpp"

namespace roundel::train {

/// `patterns` are globs on parameters' names, or "backbone", with commas between them. `options`
/// are those that built the graph. Throws InputError.
void freeze_parameters(nn::Graph& graph, const std::string& patterns, const models::Model& model,
                       const models::ModelOptions& options);

void scale_backbone_rate(nn::Graph& graph, float scale, const models::Model& model,
                         const models::ModelOptions& options);

bool trains_backbone(const nn::Graph& graph, const models::Model& model,
                     const models::ModelOptions& options);

}  // namespace roundel::train
