#include "data/vision/image.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

namespace roundel::data {
namespace {

bool has_signature(ByteView bytes, std::string_view signature, std::size_t offset = 0) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return text.size() >= offset && text.substr(offset).starts_with(signature);
}

std::string describe_unknown_image(ByteView bytes) {
  using namespace std::string_view_literals;
  struct Kind {
    std::string_view signature;
    std::size_t offset;
    const char* name;
  };
  constexpr Kind kinds[] = {{"GIF8", 0, "a GIF image"},
                            {"WEBP", 8, "a WebP image"},
                            {"BM", 0, "a BMP image"},
                            {"II*\0"sv, 0, "a TIFF image"},
                            {"MM\0*"sv, 0, "a TIFF image"},
                            {"ftyp", 4, "a HEIC or AVIF image, or a video"},
                            {"<", 0, "a web page or other markup"},
                            {"version https://git-lfs", 0, "a Git LFS pointer"}};
  if (bytes.empty()) return "is empty";
  for (const Kind& kind : kinds) {
    if (has_signature(bytes, kind.signature, kind.offset)) {
      return fmt::format("looks like {}, but only JPEG and PNG can be read", kind.name);
    }
  }
  return "is neither a JPEG nor a PNG image";
}

}  // namespace

bool has_image_extension(std::string_view name) {
  constexpr std::string_view endings[] = {".jpg", ".jpeg", ".png", ".jpe", ".jfif"};
  return std::ranges::any_of(endings, [&](auto ending) { return has_extension(name, ending); });
}

ImageFormat image_format(ByteView bytes) {
  if (has_signature(bytes, "\xFF\xD8\xFF")) return ImageFormat::jpeg;
  if (has_signature(bytes, "\x89PNG\r\n\x1A\n")) return ImageFormat::png;
  return ImageFormat::other;
}

std::unique_ptr<ImageDecoder> open_image(ByteView bytes) {
  const ImageFormat format = image_format(bytes);
  if (format == ImageFormat::other) throw BadImage(describe_unknown_image(bytes));
  return format == ImageFormat::jpeg ? open_jpeg(bytes) : open_png(bytes);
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
