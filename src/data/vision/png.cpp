#include <png.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string>

#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

/// Like Pillow's convert("RGB"), this decoder drops transparency and applies no gamma or profile.
class PngDecoder final : public ImageDecoder {
 public:
  explicit PngDecoder(ByteView bytes) : bytes_(bytes), unread_(bytes) {
    codec_.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail,
                                        [](png_structp, png_const_charp) {});
    codec_.info = png_create_info_struct(codec_.png);
    if (codec_.info == nullptr) throw std::bad_alloc();
    guard([&] {
      png_set_read_fn(codec_.png, this, take);
      // Text and profiles may unpack to any size, and are of no use here.
      png_set_keep_unknown_chunks(codec_.png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(codec_.png, codec_.info);
    });
    constexpr int max_compression_ratio = 1032;
    check_claimed_size(size(), bytes.size(),
                       max_compression_ratio * 8 / png_get_bit_depth(codec_.png, codec_.info));
  }

  ImageFormat format() const override { return ImageFormat::png; }
  ImageSize size() const override {
    return {static_cast<int>(png_get_image_height(codec_.png, codec_.info)),
            static_cast<int>(png_get_image_width(codec_.png, codec_.info))};
  }

  int orientation() const override {
    const std::optional<ByteView> exif = find_chunk("eXIf");
    return exif ? exif_orientation(*exif) : 1;
  }

  bool has_end_marker() const override { return find_chunk("IEND").has_value(); }

  DecodedCrop decode(const Region& wanted, ImageSize /*target*/,
                     Resolution /*resolution*/) override {
    Image image(size());
    guard([&] {
      png_set_expand(codec_.png);
      png_set_scale_16(codec_.png);
      png_set_gray_to_rgb(codec_.png);
      png_set_filler(codec_.png, 0, PNG_FILLER_AFTER);
      const int passes = png_set_interlace_handling(codec_.png);
      png_read_update_info(codec_.png, codec_.info);
      if (png_get_rowbytes(codec_.png, codec_.info) != Image::pixel_bytes * image.size().width) {
        png_error(codec_.png, "its pixels cannot be converted to RGB");
      }
      // The last row also compares the checksums of the pixels. What follows them is not needed.
      for (int pass = 0; pass < passes; ++pass) {
        for (int row = 0; row < image.size().height; ++row) {
          png_read_row(codec_.png, image.row(row), nullptr);
        }
      }
    });
    return {std::move(image), wanted};
  }

 private:
  struct Codec {
    png_structp png = nullptr;
    png_infop info = nullptr;
    ~Codec() { png_destroy_read_struct(&png, &info, nullptr); }
  };

  /// libpng would reach a chunk that follows the pixels only by decoding them.
  std::optional<ByteView> find_chunk(std::string_view name) const {
    constexpr std::size_t framing = 12;  // A length and a name come before, and a checksum after.
    for (std::size_t at = 8; at + framing <= bytes_.size();) {
      const std::size_t length = png_get_uint_32(&bytes_[at]);
      if (length > bytes_.size() - at - framing) break;
      if (has_signature(bytes_, name, at + 4)) return bytes_.subspan(at + 8, length);
      at += length + framing;
    }
    return std::nullopt;
  }

  static void fail(png_structp png, png_const_charp text) {
    auto& cause = static_cast<PngDecoder*>(png_get_error_ptr(png))->cause_;
    std::snprintf(cause.data(), cause.size(), "%s", text);
    png_longjmp(png, 1);
  }

  static void take(png_structp png, png_bytep target, std::size_t count) {
    ByteView& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "it is truncated");
    std::memcpy(target, unread.data(), count);
    unread = unread.subspan(count);
  }

  /// libpng may leave `calls` by longjmp, so it must own nothing that has a destructor.
  template <class Calls>
  void guard(const Calls& calls) {
    if (setjmp(png_jmpbuf(codec_.png)) != 0) {
      throw BadImage(std::string("is a PNG image that cannot be decoded (") + cause_.data() + ")");
    }
    calls();
  }

  ByteView bytes_;
  ByteView unread_;
  std::array<char, 200> cause_{};
  Codec codec_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_png(ByteView bytes) {
  return std::make_unique<PngDecoder>(bytes);
}

Bytes encode_png(ByteView planes, ImageSize size) {
  const Bytes pixels = interleave(planes, size);
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = size.height;
  image.width = size.width;
  image.format = planes.size() == size.area() ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t length = PNG_IMAGE_PNG_SIZE_MAX(image);
  Bytes encoded(length);
  if (png_image_write_to_memory(&image, encoded.data(), &length, 0, pixels.data(), 0, nullptr) ==
      0) {
    throw BadImage(std::string("cannot be written as PNG (") + image.message + ")");
  }
  encoded.resize(length);
  return encoded;
}

}  // namespace roundel::data
