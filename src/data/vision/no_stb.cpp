// Takes the place of bmp.cpp in a build without stb_image.
#include "data/vision/image.hpp"

namespace roundel::data {

std::unique_ptr<ImageDecoder> open_bmp(ByteView /*bytes*/) {
  throw BadImage(
      "is a BMP image, which this build cannot read, because stb was not found. Install it and "
      "build again, as docs/install.md says");
}

}  // namespace roundel::data
