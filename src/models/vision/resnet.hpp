// ResNet (He et al. 2015), as torchvision and timm have it, or as Transformers does.
#pragma once

#include <string>
#include <vector>

#include "roundel/train/model.hpp"

namespace roundel::models {

struct ResNetConfig {
  std::vector<int> depths;  ///< The blocks of each stage.
  bool bottleneck = true;
  /// The channels that each stage gives. If this is empty, they double from 64, or from 256.
  std::vector<int> widths = {};
  int stem_width = 64;
  bool strides_first_stage = false;
  /// A bottleneck's stride is on its first convolution, as in the paper, and not on its 3x3 one.
  bool strides_first_convolution = false;
  bool transformers_names = false;
};

nn::Graph build_resnet(const ModelOptions& options, const ResNetConfig& config);

/// Turns torchvision's name of a ResNet's tensor into Transformers'. Other names stay as they are.
std::string transformers_resnet_name(const std::string& name);

}  // namespace roundel::models
