// How a model wants its images resized and normalised. Published models each have their own way.
#pragma once

#include <cstdint>

#include "nn/graph/normalization.hpp"

namespace roundel::data {

enum class Interpolation : std::uint8_t { bilinear, bicubic };

/// The libraries round the size of the resized image, and the place of the crop, differently.
enum class Rounding : std::uint8_t { torchvision, timm, transformers };

/// The defaults are torchvision's, which models of Roundel 0.1.0 have.
struct Preprocessing {
  double crop_share = 0.875;  ///< Evaluation keeps this much of a photograph's shorter side.
  bool stretches = false;     ///< Evaluation changes the aspect instead of cutting the longer side.
  Rounding rounding = Rounding::torchvision;
  Interpolation interpolation = Interpolation::bilinear;
  nn::Normalization normalization = {};
  bool upright = false;  ///< Images are turned as their EXIF orientation says.
};

}  // namespace roundel::data
