// JPEG and PNG, through libjpeg-turbo and libpng. Failures are BadImages.
#pragma once

#include <memory>

#include "data/vision/image.hpp"

namespace roundel::data {

std::unique_ptr<ImageReader> open_jpeg(ByteView bytes);
std::unique_ptr<ImageReader> open_png(ByteView bytes);

/// `planes` holds one grey plane, or a red, a green and a blue one.
Bytes encode_jpeg(ByteView planes, ImageSize size, int quality);
Bytes encode_png(ByteView planes, ImageSize size);

/// The same bytes with each pixel's channels side by side, as the encoders take them.
Bytes interleave(ByteView planes, ImageSize size);

}  // namespace roundel::data
