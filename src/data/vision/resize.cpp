// Like Pillow, the resize resamples horizontally, rounds to bytes, and then resamples vertically.
// Published weights notice that rounding: without it, their probabilities move by several points.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

using Channels = float __attribute__((vector_size(16)));

/// This is Keys' kernel with a = -0.5, which Pillow uses.
double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/// Holds, for each output position along one axis, the weights of `taps` adjacent inputs. All
/// positions have the same number of taps, some of them zero, so that the loops are predictable.
struct Filter {
  int taps = 0;
  std::vector<int> first;
  std::vector<float> weights;

  Filter(double start, double length, int inputs, int outputs, Interpolation interpolation)
      : first(outputs) {
    const double step = length / outputs;
    const bool is_cubic = interpolation == Interpolation::bicubic;
    const double radius = std::max(step, 1.0) * (is_cubic ? 2 : 1);
    taps = std::min(static_cast<int>(std::ceil(2 * radius)), inputs);
    weights.resize(static_cast<std::size_t>(outputs) * taps);
    for (int output = 0; output < outputs; ++output) {
      const double centre = std::clamp(start + (output + 0.5) * step - 0.5, -0.5, inputs - 0.5);
      first[output] = std::min(static_cast<int>(std::max(centre - radius + 1, 0.0)), inputs - taps);
      float* own = &weights[static_cast<std::size_t>(output) * taps];
      float sum = 0;
      for (int tap = 0; tap < taps; ++tap) {
        const double distance = std::abs(first[output] + tap - centre);
        sum += own[tap] = static_cast<float>(is_cubic ? cubic(2 * distance / radius)
                                                      : std::max(radius - distance, 0.0));
      }
      for (int tap = 0; tap < taps; ++tap) own[tap] /= sum;
    }
  }

  const float* weights_of(int output) const {
    return &weights[static_cast<std::size_t>(output) * taps];
  }
};

// The AVX2 and default clones differ only in the width of their vectors, not in their results.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define ROUNDEL_ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define ROUNDEL_ALSO_FOR_AVX2
#endif

ROUNDEL_ALSO_FOR_AVX2 void row_to_floats(const std::uint8_t* __restrict row, std::size_t count,
                                         float* __restrict values) {
  for (std::size_t index = 0; index < count; ++index) values[index] = row[index];
}

ROUNDEL_ALSO_FOR_AVX2 void add_weighted_row(const std::uint8_t* __restrict row, float weight,
                                            std::size_t count, float* __restrict sums) {
  for (std::size_t index = 0; index < count; ++index) {
    sums[index] += weight * static_cast<float>(row[index]);
  }
}

ROUNDEL_ALSO_FOR_AVX2 void round_row(const float* __restrict values, std::size_t count,
                                     std::uint8_t* __restrict row) {
  for (std::size_t index = 0; index < count; ++index) {
    const float raised = values[index] + 0.5F;
    // A bicubic filter overshoots at edges.
    row[index] = static_cast<std::uint8_t>(std::clamp(static_cast<std::int32_t>(raised), 0, 255));
  }
}

/// `inputs` starts at the filter's first pixel. A pixel's channels are one vector.
void resample_row(const Filter& filter, const float* inputs, float* outputs) {
  const int taps = filter.taps;
  const int left = filter.first.front();
  const float* weights = filter.weights.data();
  for (const int first : filter.first) {
    Channels sum{};
    for (int tap = 0; tap < taps; ++tap) {
      Channels input;
      std::memcpy(&input, inputs + (first - left + tap) * Image::pixel_bytes, sizeof input);
      sum += *weights++ * input;
    }
    std::memcpy(outputs, &sum, sizeof sum);
    outputs += Image::pixel_bytes;
  }
}

ROUNDEL_ALSO_FOR_AVX2 void deinterleave_row(const std::uint8_t* __restrict pixels, ImageSize size,
                                            std::uint8_t* __restrict planes) {
  for (int channel = 0; channel < 3; ++channel, planes += size.area()) {
    for (int column = 0; column < size.width; ++column) {
      planes[column] = pixels[column * Image::pixel_bytes + channel];
    }
  }
}

bool is_plain_crop(const Region& region, ImageSize size) {
  return region.height == size.height && region.width == size.width &&
         region.top == std::floor(region.top) && region.left == std::floor(region.left);
}

void copy_region(const DecodedCrop& crop, ImageSize size, std::uint8_t* planes) {
  const std::size_t left = static_cast<int>(crop.region.left) * Image::pixel_bytes;
  for (int row = 0; row < size.height; ++row, planes += size.width) {
    deinterleave_row(crop.image.row(static_cast<int>(crop.region.top) + row) + left, size, planes);
  }
}

}  // namespace

void resize(const DecodedCrop& crop, ImageSize size, std::uint8_t* planes,
            Interpolation interpolation) {
  const auto& [image, region] = crop;
  if (is_plain_crop(region, size)) return copy_region(crop, size, planes);
  const Filter down(region.top, region.height, image.size().height, size.height, interpolation);
  const Filter along(region.left, region.width, image.size().width, size.width, interpolation);
  const std::size_t left = along.first.front() * Image::pixel_bytes;
  std::vector<float> widened((along.first.back() + along.taps) * Image::pixel_bytes - left);
  std::vector<float> sums(size.width * Image::pixel_bytes);
  Bytes pixels(sums.size());
  Image narrowed({down.taps, size.width});  // This ring holds the rows under the filter.

  int next_input = 0;
  for (int row = 0; row < size.height; ++row, planes += size.width) {
    const int first = down.first[row];
    for (next_input = std::max(next_input, first); next_input < first + down.taps; ++next_input) {
      row_to_floats(image.row(next_input) + left, widened.size(), widened.data());
      resample_row(along, widened.data(), sums.data());
      round_row(sums.data(), sums.size(), narrowed.row(next_input % down.taps));
    }
    std::fill(sums.begin(), sums.end(), 0.0F);
    for (int tap = 0; tap < down.taps; ++tap) {
      add_weighted_row(narrowed.row((first + tap) % down.taps), down.weights_of(row)[tap],
                       sums.size(), sums.data());
    }
    round_row(sums.data(), sums.size(), pixels.data());
    deinterleave_row(pixels.data(), size, planes);
  }
}

std::vector<float> resize_grid(std::span<const float> values, ImageSize from, ImageSize to) {
  const std::size_t features = values.size() / from.area();
  const Filter down(0, from.height, from.height, to.height, Interpolation::bicubic);
  const Filter along(0, from.width, from.width, to.width, Interpolation::bicubic);
  std::vector<float> resized(to.area() * features);
  for (std::size_t place = 0; place < to.area(); ++place) {
    const auto row = static_cast<int>(place / to.width);
    const auto column = static_cast<int>(place % to.width);
    for (int tap = 0; tap < down.taps * along.taps; ++tap) {
      const int lower = tap / along.taps;
      const int right = tap % along.taps;
      const float weight = down.weights_of(row)[lower] * along.weights_of(column)[right];
      const std::size_t source =
          (down.first[row] + lower) * from.width + along.first[column] + right;
      for (std::size_t feature = 0; feature < features; ++feature) {
        resized[place * features + feature] += weight * values[source * features + feature];
      }
    }
  }
  return resized;
}

}  // namespace roundel::data
