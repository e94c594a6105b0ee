// Decoded images, and the readers that produce them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace roundel::data {

using Bytes = std::vector<std::uint8_t>;
using ByteView = std::span<const std::uint8_t>;

/// Limits that keep a damaged header from sizing a huge allocation.
constexpr std::int64_t most_image_pixels = std::int64_t{1} << 27;
constexpr std::uint64_t most_image_bytes = std::uint64_t{1} << 28;

/// Says what is wrong with an image, as in "is empty". The catcher knows where it came from.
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

/// Rows of red, green, blue and a byte to ignore, which makes a pixel one vector when resizing.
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

/// Pixels around a wanted region, perhaps shrunk, and where that region lies among them.
struct Excerpt {
  Image image;
  Region region;
};

enum class Detail : std::uint8_t {
  full,
  enough,  ///< A decoder may shrink the image, but not to fewer pixels than the target has.
};

enum class ImageFormat : std::uint8_t { other, jpeg, png };

/// An image whose header has been read. Its bytes must outlive it. Failures are BadImages.
class ImageReader {
 public:
  virtual ~ImageReader() = default;

  virtual ImageFormat format() const = 0;
  virtual ImageSize size() const = 0;
  /// Decodes what is needed to resize `wanted` to `target`. May be called once.
  virtual Excerpt decode(const Region& wanted, ImageSize target, Detail detail) = 0;
};

/// Goes by the first bytes, since endings often lie.
ImageFormat image_format(ByteView bytes);
std::unique_ptr<ImageReader> open_image(ByteView bytes);
/// For bytes that are red, green and blue planes.
std::unique_ptr<ImageReader> open_planes(ByteView planes, ImageSize size);

/// Throws unless the size is within the limit, and `bytes` could hold it at `best_pixels_per_byte`.
void check_claimed_size(ImageSize size, std::size_t bytes, std::int64_t best_pixels_per_byte);

}  // namespace roundel::data
