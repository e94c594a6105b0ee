// Bilinear resizing with antialiasing, as Pillow and torchvision do it.
#pragma once

#include <cstdint>

#include "data/vision/image.hpp"

namespace roundel::data {

/// Writes the excerpt's region at `size`, as a red, a green and a blue plane.
void resize(const Excerpt& excerpt, ImageSize size, std::uint8_t* planes);

}  // namespace roundel::data
