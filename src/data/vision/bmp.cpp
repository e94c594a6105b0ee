// stb_image decodes BMP. It knows no run-length coding, and misreads some versions of the header
// and the palette, so each image is first rewritten in the one form that it reads well.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) static_cast<void>(0)
#include <stb/stb_image.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>

#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

class BmpDecoder final : public ImageDecoder {
 public:
  explicit BmpDecoder(ByteView bytes)
      : bytes_(bytes),
        pixels_start_(field(10, 4)),
        header_bytes_(field(14, 4)),
        is_os2_(header_bytes_ == 12),
        width_(static_cast<std::int32_t>(field(18, is_os2_ ? 2 : 4))),
        height_(static_cast<std::int32_t>(is_os2_ ? field(20, 2) : field(22, 4))),
        bits_(field(is_os2_ ? 24 : 28, 2)),
        compression_(is_os2_ ? 0 : field(30, 4)) {
    if (width_ <= 0 || height_ == 0 || height_ == INT32_MIN) fail("its size is not valid");
    if (compression_ > 3 || (is_run_length_coded() && bits_ > 8))
      fail("its compression is not supported");
    if (bits_ != 1 && bits_ != 4 && (bits_ == 0 || bits_ % 8 != 0 || bits_ > 32)) {
      fail("it has " + std::to_string(bits_) + " bits a pixel");
    }
    if (pixels_start_ < std::uint64_t{14} + header_bytes_) fail("its pixels overlap its header");
    if (pixels_start_ > bytes.size()) fail(truncated);
    check_claimed_size(size(), bytes.size(), is_run_length_coded() ? 1 << 16 : 8);
    // stb_image would make up the missing pixels. Some writers leave out the last row's padding.
    const std::size_t needed =
        row_bytes(bits_) * (size().height - 1) + (std::size_t{bits_} * width_ + 7) / 8;
    if (!is_run_length_coded() && bytes.size() - pixels_start_ < needed) fail(truncated);
  }

  ImageFormat format() const override { return ImageFormat::bmp; }
  ImageSize size() const override { return {std::abs(height_), width_}; }

  DecodedCrop decode(const Region& wanted, ImageSize /*target*/,
                     Resolution /*resolution*/) override {
    const Bytes file = in_plain_form();
    ImageSize found;
    const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
        stbi_load_from_memory(file.data(), static_cast<int>(file.size()), &found.width,
                              &found.height, nullptr, Image::pixel_bytes),
        stbi_image_free);
    if (!pixels) fail(stbi_failure_reason());
    if (found != size()) fail("its size is not valid");
    Image image(found);
    std::memcpy(image.row(0), pixels.get(), found.area() * Image::pixel_bytes);
    return {std::move(image), wanted};
  }

 private:
  static constexpr const char* truncated = "it is truncated";

  [[noreturn]] static void fail(const std::string& cause) {
    throw BadImage("is a BMP image that cannot be decoded (" + cause + ")");
  }

  std::uint32_t field(std::size_t offset, std::size_t bytes) const {
    if (offset + bytes > bytes_.size()) fail(truncated);
    std::uint32_t value = 0;
    std::memcpy(&value, &bytes_[offset], bytes);
    return value;
  }

  bool is_run_length_coded() const { return compression_ == 1 || compression_ == 2; }
  std::size_t row_bytes(std::size_t bits) const { return (bits * width_ + 31) / 32 * 4; }

  Bytes in_plain_form() const {
    constexpr std::uint32_t palette_start = 54;  // Colour masks start there too, in all versions.
    const bool has_masks = compression_ == 3 && (bits_ == 16 || bits_ == 32);
    const std::size_t entries = bits_ <= 8 ? 256 : 0;
    const std::uint32_t pixels_start = palette_start + 4 * (has_masks ? 3 : entries);
    const ByteView stored = bytes_.subspan(pixels_start_);
    Bytes file(pixels_start +
               (is_run_length_coded() ? row_bytes(8) * size().height : stored.size()));
    const auto put = [&](std::size_t offset, std::uint32_t value) {
      std::memcpy(&file[offset], &value, sizeof value);
    };
    put(0, field(0, 2));
    put(10, pixels_start);
    put(14, 40);
    put(18, width_);
    put(22, height_);
    put(26, 1 + ((is_run_length_coded() ? 8 : bits_) << 16));
    put(30, has_masks ? 3 : 0);
    for (std::size_t at = palette_start; has_masks && at < pixels_start; at += 4)
      put(at, field(at, 4));
    const std::size_t entry = is_os2_ ? 3 : 4;
    const std::size_t colours = (pixels_start_ - 14 - header_bytes_) / entry;
    for (std::size_t colour = 0; colour < std::min(colours, entries); ++colour) {
      put(palette_start + 4 * colour, field(14 + header_bytes_ + entry * colour, 3));
    }
    if (is_run_length_coded()) {
      expand_runs(&file[pixels_start]);
    } else {
      std::ranges::copy(stored, file.begin() + pixels_start);
    }
    return file;
  }

  /// A pair is a count and an index. After a count of 0 comes a command, or that many plain
  /// indices.
  void expand_runs(std::uint8_t* rows) const {
    const bool has_nibbles = compression_ == 2;
    std::size_t at = pixels_start_;
    std::int64_t row = 0;
    std::int64_t column = 0;
    const auto put = [&](std::uint32_t byte, std::uint32_t place) {
      const std::uint32_t index = !has_nibbles ? byte : place % 2 == 0 ? byte >> 4 : byte & 15;
      if (column < width_) rows[row * row_bytes(8) + column++] = static_cast<std::uint8_t>(index);
    };
    while (row * width_ + std::min<std::int64_t>(column, width_) < std::int64_t(size().area())) {
      const std::uint32_t count = field(at, 1);
      const std::uint32_t value = field(at + 1, 1);
      at += 2;
      for (std::uint32_t place = 0; place < count; ++place) put(value, place);
      if (count > 0) continue;
      if (value == 1) return;
      if (value == 0) {
        column = 0;
        ++row;
      } else if (value == 2) {
        column += field(at, 1);
        row += field(at + 1, 1);
        at += 2;
      } else {
        const std::uint32_t per_byte = has_nibbles ? 2 : 1;
        for (std::uint32_t place = 0; place < value; ++place) {
          put(field(at + place / per_byte, 1), place);
        }
        at += std::size_t{(value + 2 * per_byte - 1) / (2 * per_byte)} * 2;
      }
    }
  }

  ByteView bytes_;
  std::uint32_t pixels_start_;
  std::uint32_t header_bytes_;
  bool is_os2_;
  std::int32_t width_;
  std::int32_t height_;  ///< It is negative if the top row comes first.
  std::uint32_t bits_;
  std::uint32_t compression_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_bmp(ByteView bytes) {
  return std::make_unique<BmpDecoder>(bytes);
}

}  // namespace roundel::data
