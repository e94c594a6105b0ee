// Decodes, resizes and encodes single images. Each format has a file that calls its library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string_view>

#include "data/formats/image_names.hpp"
#include "data/vision/preprocessing.hpp"

namespace roundel::data {

/// These limits keep a damaged header from sizing a huge allocation.
constexpr std::int64_t max_image_pixels = std::int64_t{1} << 27;
constexpr std::uint64_t max_image_bytes = std::uint64_t{1} << 28;

/// Says what is wrong with an image, as in "is empty". Whoever catches it adds the image's name.
class BadImage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct ImageSize {
  int height = 0;
  int width = 0;

  std::size_t area() const { return static_cast<std::size_t>(height) * width; }
  bool operator==(const ImageSize&) const = default;
};

/// A rectangle in units of pixels, whose edges need not lie between pixels.
struct Region {
  double top = 0;
  double left = 0;
  double height = 0;
  double width = 0;

  static Region whole(ImageSize size) { return {0, 0, 1.0 * size.height, 1.0 * size.width}; }
};

/// An RGBX image. The unused fourth byte makes a pixel one vector when resizing.
class Image {
 public:
  static constexpr std::size_t pixel_bytes = 4;

  explicit Image(ImageSize size)
      : size_(size), bytes_(new std::uint8_t[size.area() * pixel_bytes]) {}

  ImageSize size() const { return size_; }
  std::uint8_t* row(int index) { return bytes_.get() + pixel_bytes * size_.width * index; }
  const std::uint8_t* row(int index) const {
    return bytes_.get() + pixel_bytes * size_.width * index;
  }

 private:
  ImageSize size_;
  std::unique_ptr<std::uint8_t[]> bytes_;
};

/// The decoded pixels around a crop, perhaps downscaled, and the crop's place among them.
struct DecodedCrop {
  Image image;
  Region region;
};

enum class Resolution : std::uint8_t {
  full,
  reduced,  ///< The decoder may downscale, but not below the target's size.
};

enum class ImageFormat : std::uint8_t { other, jpeg, png, bmp, webp, tiff, gif };

/// Decodes one image, whose header it has read already. The encoded bytes must outlive it. Failures
/// are BadImages.
class ImageDecoder {
 public:
  virtual ~ImageDecoder() = default;

  virtual ImageFormat format() const = 0;
  virtual ImageSize size() const = 0;
  /// Returns EXIF's number, from 1 to 8, for how the stored pixels are turned. 1 is upright.
  virtual int orientation() const { return 1; }
  /// A JPEG or PNG image that has all its pixels is read even if this is false.
  virtual bool has_end_marker() const { return true; }
  /// Decodes the pixels that resizing `wanted` to `target` needs. It may be called once.
  virtual DecodedCrop decode(const Region& wanted, ImageSize target, Resolution resolution) = 0;
};

bool has_signature(ByteView bytes, std::string_view signature, std::size_t offset = 0);
/// Detects the format from the first bytes, since file extensions often lie.
ImageFormat image_format(ByteView bytes);
std::unique_ptr<ImageDecoder> open_image(ByteView bytes);
/// Refuses the images that were corrupt samples in Roundel 0.1.0, so that its runs resume exactly.
std::unique_ptr<ImageDecoder> open_image_as_version_1(ByteView bytes);
/// Returns a decoder whose size and pixels are those that a viewer shows.
std::unique_ptr<ImageDecoder> turned_upright(std::unique_ptr<ImageDecoder> decoder);

/// Throws BadImage if the size is over the limit, or more than `bytes` can hold when compressed.
void check_claimed_size(ImageSize size, std::size_t bytes, std::int64_t max_pixels_per_byte);

std::unique_ptr<ImageDecoder> open_jpeg(ByteView bytes);
std::unique_ptr<ImageDecoder> open_png(ByteView bytes);
std::unique_ptr<ImageDecoder> open_bmp(ByteView bytes);
std::unique_ptr<ImageDecoder> open_webp(ByteView bytes);
std::unique_ptr<ImageDecoder> open_tiff(ByteView bytes);
std::unique_ptr<ImageDecoder> open_gif(ByteView bytes);

inline constexpr std::string_view exif_prefix{"Exif\0\0", 6};
/// Takes a block of EXIF with or without that prefix. A damaged block counts as upright.
int exif_orientation(ByteView exif);

/// `planes` holds one grey plane, or a red, a green and a blue one.
Bytes encode_jpeg(ByteView planes, ImageSize size, int quality);
Bytes encode_png(ByteView planes, ImageSize size);

/// Converts planes to interleaved channels (CHW to HWC), as the encoders take them.
Bytes interleave(ByteView planes, ImageSize size);

/// Resizes the crop with antialiasing, as Pillow and torchvision do, and writes a red, a green and
/// a blue plane.
void resize(const DecodedCrop& crop, ImageSize size, std::uint8_t* planes,
            Interpolation interpolation = Interpolation::bilinear);
/// Resizes a grid of vectors with the bicubic filter, as timm resizes position embeddings.
std::vector<float> resize_grid(std::span<const float> values, ImageSize from, ImageSize to);

}  // namespace roundel::data
