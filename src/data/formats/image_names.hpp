// Recognizes the names of image files.
#pragma once

#include <algorithm>
#include <string_view>

#include "data/formats/files.hpp"

namespace roundel::data {

/// Names the formats in messages.
inline constexpr const char* image_format_names = "JPEG, PNG, BMP, WebP, TIFF or GIF";

/// Roundel 0.1.0 read only the files that have these extensions.
inline bool has_jpeg_or_png_extension(std::string_view name) {
  constexpr std::string_view endings[] = {".jpg", ".jpeg", ".png", ".jpe", ".jfif"};
  return std::ranges::any_of(endings, [&](auto ending) { return has_extension(name, ending); });
}

inline bool has_image_extension(std::string_view name) {
  constexpr std::string_view endings[] = {".bmp", ".webp", ".tif", ".tiff", ".gif"};
  return has_jpeg_or_png_extension(name) ||
         std::ranges::any_of(endings, [&](auto ending) { return has_extension(name, ending); });
}

}  // namespace roundel::data
