// How an image of any size becomes a sample: which part is taken, and what training varies.
#pragma once

#include <cstdint>

#include "data/vision/image.hpp"

namespace roundel::data {

/// Images of one size are thumbnails if neither side is longer than this.
inline constexpr int longest_thumbnail = 128;

struct Framing {
  enum class Style : std::uint8_t {
    /// The middle 87.5%. In training, a random resized crop and a flip, as for ImageNet.
    photograph,
    /// All of the image that fits the shape. In training, a shift and a flip, as for CIFAR.
    thumbnail,
  };

  ImageSize size;
  Style style = Style::photograph;
};

/// Each writes a red, a green and a blue plane of the framing's size, or throws BadImage.
void frame_centre(ImageReader& reader, const Framing& framing, std::uint8_t* planes);
void frame_at_random(ImageReader& reader, const Framing& framing, std::uint64_t key,
                     std::uint8_t* planes);

/// What torchvision's Resize and CenterCrop keep of an image.
Region centre_region(ImageSize image, const Framing& framing);
/// A draw from the distribution of torchvision's RandomResizedCrop.
Region random_region(ImageSize image, std::uint64_t key);

}  // namespace roundel::data
