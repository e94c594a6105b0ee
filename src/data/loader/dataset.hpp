// What the built-in data sets share.
#pragma once

#include "roundel/train/dataset.hpp"

namespace roundel::data {

/// The sample extent of an array of N x C x H x W, N x H x W or N x features. Throws InputError
/// for any other, and for one that is empty or has samples over the limit.
nn::Extent sample_extent(const std::string& source, const std::vector<std::int64_t>& shape);

/// Detects the format of `path` and opens that split of it. A path with only one split gives that
/// one. Images are 224 pixels square unless they are thumbnails. Throws InputError.
std::unique_ptr<Dataset> open_dataset(const std::string& path, Split split);

/// Whether `path` holds validation data beside its training data.
bool has_validation_split(const std::string& path);

/// Noise over a fixed pattern for each class, so that there is something to learn. Always the same.
std::unique_ptr<Dataset> make_synthetic(const nn::Extent& extent, int classes, Split split);

}  // namespace roundel::data
