#include "data/vision/image.hpp"

#include <fmt/core.h>

#include <string_view>

namespace roundel::data {
namespace {

using namespace std::string_view_literals;

std::string describe_unknown_image(ByteView bytes) {
  struct Kind {
    std::string_view signature;
    std::size_t offset;
    const char* name;
  };
  constexpr Kind kinds[] = {{"ftyp", 4, "a HEIC or AVIF image, or a video"},
                            {"jP  ", 4, "a JPEG 2000 image"},
                            {"JXL ", 4, "a JPEG XL image"},
                            {"DICM", 128, "a DICOM file"},
                            {"P5", 0, "a PGM image"},
                            {"P6", 0, "a PPM image"},
                            {"<", 0, "a web page or other markup"},
                            {"version https://git-lfs", 0, "a Git LFS pointer"}};
  if (bytes.empty()) return "is empty";
  for (const Kind& kind : kinds) {
    if (has_signature(bytes, kind.signature, kind.offset)) {
      return fmt::format("looks like {}, but an image must be {}", kind.name, image_format_names);
    }
  }
  return fmt::format("is not a {} image", image_format_names);
}

}  // namespace

bool has_signature(ByteView bytes, std::string_view signature, std::size_t offset) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return text.size() >= offset && text.substr(offset).starts_with(signature);
}

ImageFormat image_format(ByteView bytes) {
  if (has_signature(bytes, "\xFF\xD8\xFF")) return ImageFormat::jpeg;
  if (has_signature(bytes, "\x89PNG\r\n\x1A\n")) return ImageFormat::png;
  // Text may start with "BM" too, so the upper bytes of the header's size must be zero.
  if (has_signature(bytes, "BM") && has_signature(bytes, "\0\0\0"sv, 15)) return ImageFormat::bmp;
  if (has_signature(bytes, "RIFF") && has_signature(bytes, "WEBP", 8)) return ImageFormat::webp;
  if (has_signature(bytes, "GIF87a") || has_signature(bytes, "GIF89a")) return ImageFormat::gif;
  for (const std::string_view start : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (has_signature(bytes, start)) return ImageFormat::tiff;
  }
  return ImageFormat::other;
}

std::unique_ptr<ImageDecoder> open_image(ByteView bytes) {
  switch (image_format(bytes)) {
    case ImageFormat::jpeg:
      return open_jpeg(bytes);
    case ImageFormat::png:
      return open_png(bytes);
    case ImageFormat::bmp:
      return open_bmp(bytes);
    case ImageFormat::webp:
      return open_webp(bytes);
    case ImageFormat::tiff:
      return open_tiff(bytes);
    case ImageFormat::gif:
      return open_gif(bytes);
    case ImageFormat::other:
      break;
  }
  throw BadImage(describe_unknown_image(bytes));
}

std::unique_ptr<ImageDecoder> open_image_as_version_1(ByteView bytes) {
  std::unique_ptr<ImageDecoder> decoder = open_image(bytes);
  const ImageFormat format = decoder->format();
  if ((format == ImageFormat::jpeg || format == ImageFormat::png) && decoder->has_end_marker()) {
    return decoder;
  }
  throw BadImage(
      "is not a JPEG or PNG image with an end marker, and is left out as when Roundel 0.1.0 "
      "started this run. A new run reads it");
}

void check_claimed_size(ImageSize size, std::size_t bytes, std::int64_t max_pixels_per_byte) {
  if (size.area() > max_image_pixels) {
    throw BadImage(fmt::format("claims {}x{} pixels, but the limit is {} pixels", size.width,
                               size.height, max_image_pixels));
  }
  if (size.area() / max_pixels_per_byte > bytes) {
    throw BadImage(fmt::format("claims {}x{} pixels, more than its {} bytes can hold", size.width,
                               size.height, bytes));
  }
}

Bytes interleave(ByteView planes, ImageSize size) {
  const std::size_t area = size.area();
  const std::size_t channels = planes.size() / area;
  Bytes pixels(planes.size());
  for (std::size_t channel = 0; channel < channels; ++channel) {
    for (std::size_t index = 0; index < area; ++index) {
      pixels[index * channels + channel] = planes[channel * area + index];
    }
  }
  return pixels;
}

}  // namespace roundel::data
