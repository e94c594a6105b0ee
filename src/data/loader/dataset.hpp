// Adds to the public Dataset interface a check of array shapes, and synthetic images.
#pragma once

#include "roundel/train/dataset.hpp"

namespace roundel::data {

/// Returns the shape of one sample of an array of N x C x H x W, N x H x W or N x features. Throws
/// InputError for any other array, and for one that is empty or has samples over the limit.
nn::SampleShape sample_shape(const std::string& source, const std::vector<std::int64_t>& shape);

/// Makes deterministic images for benchmarks and trials. Each is noise over its class's pattern, so
/// that there is something to learn.
std::unique_ptr<Dataset> make_synthetic(const nn::SampleShape& shape, int classes, Split split);

}  // namespace roundel::data
