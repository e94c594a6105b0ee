#include "data/vision/transforms.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "data/vision/augmentation.hpp"
#include "nn/graph/random.hpp"

namespace roundel::data {
namespace {

/// The other counters of a sample's key are in augmentation.cpp.
constexpr std::uint64_t draw_crop = 1;

/// A decoder gives the pixels that a bilinear filter reads. A bicubic one reaches twice as far, so
/// it asks for a larger region.
DecodedCrop decode_for_bicubic(ImageDecoder& decoder, const Region& region, ImageSize size,
                               Resolution resolution) {
  const auto widen = [](double start, double length, int limit, int outputs) {
    const double step = length / outputs;
    const double margin = 2 * std::max(step, 1.0);
    const double first = std::max(std::floor(start - margin), 0.0);
    const double wide = std::min(std::ceil(start + length + margin), 1.0 * limit) - first;
    return std::tuple{first, wide, static_cast<int>(std::ceil(wide / step))};
  };
  const auto [top, height, rows] =
      widen(region.top, region.height, decoder.size().height, size.height);
  const auto [left, width, columns] =
      widen(region.left, region.width, decoder.size().width, size.width);
  DecodedCrop crop = decoder.decode({top, left, height, width}, {rows, columns}, resolution);
  const double down = crop.region.height / height;
  const double along = crop.region.width / width;
  crop.region = {crop.region.top + (region.top - top) * down,
                 crop.region.left + (region.left - left) * along, region.height * down,
                 region.width * along};
  return crop;
}

void resize_region(ImageDecoder& decoder, const Region& region, const Transform& transform,
                   Resolution resolution, std::uint8_t* planes) {
  const Interpolation interpolation = transform.preprocessing.interpolation;
  resize(interpolation == Interpolation::bicubic
             ? decode_for_bicubic(decoder, region, transform.size, resolution)
             : decoder.decode(region, transform.size, resolution),
         transform.size, planes, interpolation);
}

}  // namespace

Region center_crop(ImageSize image, const Transform& transform) {
  const Preprocessing& how = transform.preprocessing;
  const double share = transform.style == Transform::Style::photograph ? how.crop_share : 1.0;
  const auto before_crop = [&](int side) {
    return how.rounding == Rounding::torchvision ? std::round(side / share)
                                                 : std::floor(side / share);
  };
  // This is the size of the whole image once resized.
  double height = before_crop(transform.size.height);
  double width = before_crop(transform.size.width);
  if (!how.stretches) {
    std::tie(height, width) =
        std::pair{std::max(height, std::floor(width * image.height / image.width)),
                  std::max(width, std::floor(height * image.width / image.height))};
  }
  const auto half = [&](double excess) {
    return how.rounding == Rounding::transformers ? std::floor(excess / 2)
                                                  : std::nearbyint(excess / 2);
  };
  const double row = image.height / height;
  const double column = image.width / width;
  return {half(height - transform.size.height) * row, half(width - transform.size.width) * column,
          transform.size.height * row, transform.size.width * column};
}

Region random_resized_crop(ImageSize image, std::uint64_t key) {
  constexpr double min_area = 0.08;
  constexpr double max_aspect = 4.0 / 3;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const std::uint64_t own = random_bits(key, attempt);
    const double area = static_cast<double>(image.area()) *
                        (min_area + (1 - min_area) * nn::random_uniform(own, 0));
    const double aspect = std::pow(max_aspect, 2.0 * nn::random_uniform(own, 1) - 1);
    const double height = std::round(std::sqrt(area / aspect));
    const double width = std::round(std::sqrt(area * aspect));
    if (height < 1 || height > image.height || width < 1 || width > image.width) continue;
    return {1.0 * random_below(own, 2, image.height - static_cast<int>(height) + 1),
            1.0 * random_below(own, 3, image.width - static_cast<int>(width) + 1), height, width};
  }
  const double height = std::min(1.0 * image.height, std::round(image.width * max_aspect));
  const double width = std::min(1.0 * image.width, std::round(image.height * max_aspect));
  return {std::floor((image.height - height) / 2), std::floor((image.width - width) / 2), height,
          width};
}

void apply_eval_transform(ImageDecoder& decoder, const Transform& transform, std::uint8_t* planes) {
  resize_region(decoder, center_crop(decoder.size(), transform), transform, Resolution::full,
                planes);
}

void apply_train_transform(ImageDecoder& decoder, const Transform& transform, std::uint64_t key,
                           std::uint8_t* planes) {
  const nn::SampleShape shape{3, transform.size.height, transform.size.width};
  if (transform.crops && transform.style == Transform::Style::photograph) {
    const Region region = random_resized_crop(decoder.size(), random_bits(key, draw_crop));
    resize_region(decoder, region, transform, Resolution::reduced, planes);
  } else {
    apply_eval_transform(decoder, transform, planes);
    if (transform.crops) shift_at_random(shape, 1, key, planes);
  }
  if (transform.flips) flip_at_random(shape, 1, key, planes);
}

}  // namespace roundel::data
