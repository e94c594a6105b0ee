// Data augmentation on samples that are already decoded, for images and arrays alike.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "data/loader/dataset_view.hpp"
#include "nn/graph/normalization.hpp"

namespace roundel::data {

/// The value of --augment.
struct Augmentations {
  bool crop = false;
  bool flip = false;
  bool color = false;
  bool erase = false;
  bool mixup = false;
  bool cutmix = false;

  bool mixes() const { return mixup || cutmix; }
  bool operator==(const Augmentations&) const = default;
};

/// Reads a list such as "crop,flip", or "none". Throws InputError.
Augmentations parse_augmentations(const std::string& list);

// These two take a sample's planes, whose elements have `element_bytes` each.

/// Moves the picture by up to an eighth of each side, and fills the gap with zeros.
void shift_at_random(nn::SampleShape shape, std::size_t element_bytes, std::uint64_t key,
                     std::uint8_t* planes);
void flip_at_random(nn::SampleShape shape, std::size_t element_bytes, std::uint64_t key,
                    std::uint8_t* planes);

/// Adds the augmentations to those that `dataset` makes by itself. Mixing gives each sample a
/// target for each of the `outputs`. Its partner is drawn from the whole set and not from the
/// batch, so the result does not depend on the number of ranks. Throws InputError.
std::unique_ptr<Dataset> with_augmentations(const SharedDataset& dataset,
                                            const Augmentations& augmentations, int outputs,
                                            const nn::Normalization& normalization);

}  // namespace roundel::data
