// The Vision Transformer of Dosovitskiy et al. 2021.
#pragma once

#include <string>

#include "roundel/train/model.hpp"

namespace roundel::models {

struct VitConfig {
  int patch_size = 16;
  int hidden_size = 768;
  int layers = 12;
  int heads = 12;
  int mlp_size = 3072;
  float epsilon = 1e-6F;
  bool qkv_bias = true;
  std::string activation = "gelu";  ///< As for nn::ops::activation().
  /// Names, shapes and initial values are those of Transformers' ViTForImageClassification, and not
  /// those of timm's VisionTransformer.
  bool transformers_names = false;
};

/// The number of positions follows from the input. Throws nn::ShapeError if the patch does not
/// divide the input, or the heads do not divide the hidden size.
nn::Graph build_vit(const ModelOptions& options, const VitConfig& config);

}  // namespace roundel::models
