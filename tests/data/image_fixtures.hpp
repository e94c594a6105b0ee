// Image files and containers for tests, written without the product's own writers.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "data/vision/dataset_formats.hpp"
#include "support/fixtures.hpp"
#include "support/launch.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {

/// Channels side by side.
struct Picture {
  data::ImageSize size;
  int channels;
  std::string pixels;

  /// As a sample holds them.
  std::string planes() const;
};

Picture flat_picture(data::ImageSize size, const std::vector<int>& colour);
/// Smooth, so that JPEG keeps it, and unlike itself when shifted or flipped. It has no black.
Picture wavy_picture(data::ImageSize size, int seed = 0);

enum class JpegKind : std::uint8_t { baseline, progressive, ycck };
/// One channel is grey, three are RGB, and four are inverted CMYK. `sampling` is how many samples
/// of brightness there are for each of colour, down and across.
std::string jpeg_file(const Picture& picture, JpegKind kind = JpegKind::baseline,
                      std::optional<data::ImageSize> sampling = {});
/// `picture.pixels` holds rows in PNG's own packing. A palette has the colours (i, 2i, 3i).
std::string png_file(const Picture& picture, int colour_type = 2, int depth = 8,
                     bool interlaced = false);
/// These take RGB, except that TIFF and WebP also take RGBA, and TIFF grey. All are lossless.
std::string bmp_file(const Picture& picture, int header_bytes = 40);
/// Puts a header before a palette and pixels that are in BMP's own packing.
std::string bmp_file(data::ImageSize size, int bits, int compression, const std::string& palette,
                     const std::string& pixels, int header_bytes = 40);
std::string webp_file(const Picture& picture);
std::string tiff_file(const Picture& picture, int compression = 1, int orientation = 1);
/// `indices` has one channel, and the palette has the colours (i, 2i, 3i). The frame starts
/// `margin` pixels from the top and the left.
std::string gif_file(const Picture& indices, bool interlaced = false, int margin = 0);
/// Adds EXIF to a JPEG, a PNG or a WebP file of this size. In a PNG file it follows the pixels.
std::string with_orientation(std::string file, data::ImageSize size, int orientation);
/// An 8x8 image whose every byte is `shade`.
std::string shade_png(int shade);

std::string image_payload(float label, const std::string& image,
                          const std::vector<float>& label_array = {});
std::string record_part(const std::string& bytes, std::uint32_t kind = 0);

/// `size` replaces the true size in the header if it is not empty.
std::string tar_member(const std::string& name, const std::string& contents, char type = '0',
                       const std::string& size = "");
inline const std::string tar_end(1024, '\0');

data::ByteView view(const std::string& bytes);
std::string sample_of(const data::Dataset& dataset, std::int64_t index);
/// The first byte of every sample.
std::vector<int> shades_of(const data::Dataset& dataset);
double mean_difference(const std::string& left, const std::string& right);

/// Opens any format as `train` does by default: at 224 pixels square, unless it holds thumbnails.
inline std::unique_ptr<data::Dataset> open_dataset(const std::string& path, data::Split split) {
  const data::Location location = data::locate(path, split);
  if (!location.holds_images()) return data::open_arrays(location);
  std::unique_ptr<data::ImageSet> images = data::open_images(location);
  const data::Transform transform = data::suggest_transform(*images, 224);
  return data::with_transform(std::move(images), transform);
}
std::unique_ptr<data::Dataset> open_training(const std::string& path);
/// The message with which opening `path` fails.
std::string refusal_of(const std::string& path);
std::string notes_on(const std::string& path);

}  // namespace roundel::testing
