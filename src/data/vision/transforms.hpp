// Image transforms: the crop and resize that turn an image into a sample, and data augmentation.
#pragma once

#include <cstdint>

#include "base/random.hpp"
#include "data/vision/image.hpp"
#include "data/vision/preprocessing.hpp"

namespace roundel::data {

/// Images of one size are thumbnails if neither side is longer than this.
inline constexpr int max_thumbnail_side = 128;

inline int random_below(std::uint64_t key, std::uint64_t counter, int limit) {
  return static_cast<int>(random_bits(key, counter) % limit);
}

struct Transform {
  enum class Style : std::uint8_t {
    /// Evaluation crops the middle. Training crops at random and flips, as for ImageNet.
    photograph,
    /// Evaluation keeps all that fits the shape. Training shifts and flips, as for CIFAR.
    thumbnail,
  };

  ImageSize size;
  Style style = Style::photograph;
  Preprocessing preprocessing = {};
  /// Without its random crop or shift, training sees what evaluation sees.
  bool crops = true;
  bool flips = true;
};

/// Each writes a red, a green and a blue plane of the transform's size, or throws BadImage.
void apply_eval_transform(ImageDecoder& decoder, const Transform& transform, std::uint8_t* planes);
void apply_train_transform(ImageDecoder& decoder, const Transform& transform, std::uint64_t key,
                           std::uint8_t* planes);

/// Returns what the model's library keeps, by Resize and CenterCrop, of an image.
Region center_crop(ImageSize image, const Transform& transform);
/// Draws from the distribution of torchvision's RandomResizedCrop.
Region random_resized_crop(ImageSize image, std::uint64_t key);

}  // namespace roundel::data
