#include "data/loader/dataset.hpp"

#include <algorithm>
#include <cstring>

#include "data/formats/safetensors.hpp"
#include "nn/graph/random.hpp"

namespace roundel::data {
namespace {

class SyntheticDataset final : public Dataset {
 public:
  SyntheticDataset(const nn::SampleShape& shape, int classes, Split split)
      : Dataset(contents_of(shape, classes, split)),
        patterns_(key(0)),
        noise_(key(split == Split::training ? 1 : 2)) {}

  void read(std::int64_t index, std::byte* target) const override {
    const std::uint64_t pattern = random_bits(patterns_, labels()[index]);
    const std::uint64_t noise = random_bits(noise_, index);
    // The class says which runs of eight pixels are bright, and noise fills the lower bits.
    const auto pixels_at = [&](std::size_t offset) {
      constexpr std::uint64_t top_bits = 0x8080808080808080;
      return (random_bits(pattern, offset) & 1) * top_bits |
             (random_bits(noise, offset) & ~top_bits);
    };
    const auto size = static_cast<std::size_t>(extent().count());
    std::size_t offset = 0;
    for (; offset + 8 <= size; offset += 8) {
      const std::uint64_t pixels = pixels_at(offset);
      std::memcpy(target + offset, &pixels, 8);
    }
    const std::uint64_t last = pixels_at(offset);
    std::memcpy(target + offset, &last, size - offset);
  }

 private:
  static std::uint64_t key(std::uint64_t purpose) {
    return random_bits(nn::random_key(0, nn::RandomUse::synthetic_data), purpose);
  }

  static Contents contents_of(const nn::SampleShape& shape, int classes, Split split) {
    // Validating on many large images would take longer than a benchmark's few steps.
    const auto few = std::clamp<std::int64_t>((4 << 20) / shape.count(), 16, 1024);
    std::vector<std::int32_t> labels(split == Split::training ? 65536 : few);
    for (std::size_t index = 0; index < labels.size(); ++index) {
      labels[index] = static_cast<std::int32_t>(index % classes);
    }
    return {"synthetic data", "synthetic data", shape, nn::SampleType::pixel, std::move(labels)};
  }

  std::uint64_t patterns_;
  std::uint64_t noise_;
};

}  // namespace

nn::SampleShape sample_shape(const std::string& source, const std::vector<std::int64_t>& shape) {
  const std::string has = "has the shape " + describe(shape);
  if (shape.size() < 2 || shape.size() > 4) {
    throw InputError(source,
                     has + ", but samples must be N x C x H x W, N x H x W or N x features");
  }
  if (shape[0] == 0) throw InputError(source, "holds no samples");
  std::int64_t elements = 1;
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) throw InputError(source, has + ", so its samples are empty");
    if (shape[axis] > max_sample_elements / elements) {
      throw InputError(source, has + ", but the limit for a sample is " +
                                   std::to_string(max_sample_elements) + " elements");
    }
    elements *= shape[axis];
  }
  const auto size = [&](std::size_t axis) { return static_cast<int>(shape[axis]); };
  if (shape.size() == 2) return {size(1)};
  if (shape.size() == 3) return {1, size(1), size(2)};
  return {size(1), size(2), size(3)};
}

std::unique_ptr<Dataset> make_synthetic(const nn::SampleShape& shape, int classes, Split split) {
  return std::make_unique<SyntheticDataset>(shape, classes, split);
}

}  // namespace roundel::data
