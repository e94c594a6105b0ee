// The shape and element type of samples, shared by data sets and networks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace roundel::nn {

/// The shape of one sample, or of one sample's activations. A vector is channels x 1 x 1.
struct SampleShape {
  int channels = 1;
  int height = 1;
  int width = 1;

  std::int64_t area() const { return std::int64_t{height} * width; }
  std::int64_t count() const { return area() * channels; }
  friend bool operator==(const SampleShape& left, const SampleShape& right) {
    return left.channels == right.channels && left.height == right.height &&
           left.width == right.width;
  }
};

using Extent = SampleShape;  ///< The name in release 0.1.0.

inline std::string describe(const SampleShape& extent) {
  return std::to_string(extent.channels) + "x" + std::to_string(extent.height) + "x" +
         std::to_string(extent.width);
}

enum class SampleType : std::uint8_t {
  pixel,  ///< A byte that stands for itself divided by 255.
  float32,
  photo,  ///< A pixel of an RGB image, which is then normalised as ImageNet's are.
  token,  ///< A word's number, in 32 bits.
};

/// The first numbers of every vocabulary.
enum SpecialToken : std::uint8_t {
  padding_token,
  start_token,
  end_token,
  unknown_token,
  first_word
};

/// The type in which convolutions and matrix products take their factors.
enum class Precision : std::uint8_t { fp32, bf16, fp16 };

inline std::size_t sample_bytes(const SampleShape& extent, SampleType type) {
  const bool bytes = type == SampleType::pixel || type == SampleType::photo;
  return static_cast<std::size_t>(extent.count()) * (bytes ? 1 : sizeof(float));
}

}  // namespace roundel::nn
