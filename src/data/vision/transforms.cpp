#include "data/vision/transforms.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "nn/graph/random.hpp"

namespace roundel::data {
namespace {

/// Each random choice has its own counter, so that one choice never shifts the others.
enum Draw : std::uint8_t { draw_flip, draw_crop, draw_shift_down, draw_shift_right };

int random_below(std::uint64_t key, std::uint64_t counter, int limit) {
  return static_cast<int>(random_bits(key, counter) % limit);
}

/// Moves `count` items of `bytes` each by `distance` items, and fills the gap with zeros.
void shift_items(std::uint8_t* items, int count, std::size_t bytes, int distance) {
  const std::size_t gap = std::abs(distance) * bytes;
  const std::size_t kept = count * bytes - gap;
  if (distance > 0) {
    std::memmove(items + gap, items, kept);
    std::memset(items, 0, gap);
  } else {
    std::memmove(items, items + gap, kept);
    std::memset(items + kept, 0, gap);
  }
}

void shift_at_random(ImageSize size, std::uint64_t key, std::uint8_t* planes) {
  const auto distance = [&](Draw draw, int side) {
    return random_below(key, draw, side / 8 * 2 + 1) - side / 8;
  };
  const int down = distance(draw_shift_down, size.height);
  const int right = distance(draw_shift_right, size.width);
  for (int channel = 0; channel < 3; ++channel) {
    shift_items(planes + channel * size.area(), size.height, size.width, down);
  }
  for (int row = 0; row < 3 * size.height; ++row, planes += size.width) {
    shift_items(planes, size.width, 1, right);
  }
}

}  // namespace

Region center_crop(ImageSize image, const Transform& transform) {
  const double share = transform.style == Transform::Style::photograph ? 0.875 : 1.0;
  const double min_height = std::round(transform.size.height / share);
  const double min_width = std::round(transform.size.width / share);
  // This is the size of the whole image once resized, rounded as torchvision rounds it.
  const double height = std::max(min_height, std::floor(min_width * image.height / image.width));
  const double width = std::max(min_width, std::floor(min_height * image.width / image.height));
  const double row = image.height / height;
  const double column = image.width / width;
  return {std::nearbyint((height - transform.size.height) / 2) * row,
          std::nearbyint((width - transform.size.width) / 2) * column, transform.size.height * row,
          transform.size.width * column};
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
  const Region region = center_crop(decoder.size(), transform);
  resize(decoder.decode(region, transform.size, Resolution::full), transform.size, planes);
}

void apply_train_transform(ImageDecoder& decoder, const Transform& transform, std::uint64_t key,
                           std::uint8_t* planes) {
  const ImageSize size = transform.size;
  if (transform.style == Transform::Style::photograph) {
    const Region region = random_resized_crop(decoder.size(), random_bits(key, draw_crop));
    resize(decoder.decode(region, size, Resolution::reduced), size, planes);
  } else {
    apply_eval_transform(decoder, transform, planes);
    shift_at_random(size, key, planes);
  }
  if (random_below(key, draw_flip, 2) == 0) return;
  for (int row = 0; row < 3 * size.height; ++row, planes += size.width) {
    std::reverse(planes, planes + size.width);
  }
}

}  // namespace roundel::data
