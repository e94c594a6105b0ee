// Writes BMP, WebP, TIFF and GIF files, and EXIF.
#include <gif_lib.h>
#include <tiffio.h>
#include <webp/encode.h>
#include <zlib.h>

#include <algorithm>

#include "data/image_fixtures.hpp"

namespace roundel::testing {
namespace {

std::string lowest_first(std::uint64_t value, int bytes) {
  return {reinterpret_cast<const char*>(&value), static_cast<std::size_t>(bytes)};
}

std::string highest_first(std::uint64_t value, int bytes) {
  const std::string reversed = lowest_first(value, bytes);
  return {reversed.rbegin(), reversed.rend()};
}

}  // namespace

std::string bmp_file(data::ImageSize size, int bits, int compression, const std::string& palette,
                     const std::string& pixels, int header_bytes) {
  const int side_bytes = header_bytes == 12 ? 2 : 4;
  std::string header = lowest_first(header_bytes, 4) + lowest_first(size.width, side_bytes) +
                       lowest_first(size.height, side_bytes) + lowest_first(1, 2) +
                       lowest_first(bits, 2) + lowest_first(compression, 4);
  header.resize(header_bytes);
  const std::size_t start = 14 + header.size() + palette.size();
  return "BM" + lowest_first(start + pixels.size(), 8) + lowest_first(start, 4) + header + palette +
         pixels;
}

std::string bmp_file(const Picture& picture, int header_bytes) {
  std::string pixels;
  for (int row = picture.size.height - 1; row >= 0; --row) {
    for (int column = 0; column < picture.size.width; ++column) {
      const std::string colour =
          picture.pixels.substr(3UL * (row * picture.size.width + column), 3);
      pixels.append(colour.rbegin(), colour.rend());
    }
    pixels.resize((pixels.size() + 3) / 4 * 4);
  }
  return bmp_file(picture.size, 24, 0, "", pixels, header_bytes);
}

std::string webp_file(const Picture& picture) {
  std::uint8_t* bytes = nullptr;
  const auto encode = picture.channels == 4 ? WebPEncodeLosslessRGBA : WebPEncodeLosslessRGB;
  const std::size_t size =
      encode(view(picture.pixels).data(), picture.size.width, picture.size.height,
             picture.channels * picture.size.width, &bytes);
  std::string file(bytes, bytes + size);
  WebPFree(bytes);
  return file;
}

std::string tiff_file(const Picture& picture, int compression, int orientation) {
  const TemporaryFolder folder;
  TIFF* file = TIFFOpen((folder / "x").c_str(), "w");
  const std::pair<ttag_t, int> tags[] = {
      {TIFFTAG_IMAGEWIDTH, picture.size.width},
      {TIFFTAG_IMAGELENGTH, picture.size.height},
      {TIFFTAG_BITSPERSAMPLE, 8 * picture.pixels.size() / picture.size.area() / picture.channels},
      {TIFFTAG_SAMPLESPERPIXEL, picture.channels},
      {TIFFTAG_PHOTOMETRIC, picture.channels == 1 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB},
      {TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG},
      {TIFFTAG_ROWSPERSTRIP, 4},
      {TIFFTAG_COMPRESSION, compression},
      {TIFFTAG_ORIENTATION, orientation}};
  for (const auto& [tag, value] : tags) TIFFSetField(file, tag, value);
  const std::uint16_t alpha = EXTRASAMPLE_UNASSALPHA;
  if (picture.channels == 4) TIFFSetField(file, TIFFTAG_EXTRASAMPLES, 1, &alpha);
  std::string pixels = picture.pixels;
  for (int row = 0; row < picture.size.height; ++row) {
    TIFFWriteScanline(file, &pixels[pixels.size() / picture.size.height * row], row);
  }
  TIFFClose(file);
  return read_file(folder / "x");
}

std::string gif_file(const Picture& indices, bool interlaced, int margin) {
  std::string bytes;
  const auto append = [](GifFileType* file, const GifByteType* piece, int count) {
    static_cast<std::string*>(file->UserData)->append(piece, piece + count);
    return count;
  };
  GifFileType* file = EGifOpen(&bytes, append, nullptr);
  ColorMapObject* palette = GifMakeMapObject(16, nullptr);
  for (GifByteType index = 0; index < 16; ++index) {
    palette->Colors[index] = {index, GifByteType(2 * index), GifByteType(3 * index)};
  }
  const auto [height, width] = indices.size;
  EGifPutScreenDesc(file, width + margin, height + margin, 8, 0, palette);
  EGifPutComment(file, "a comment");
  EGifPutImageDesc(file, margin, margin, width, height, interlaced, nullptr);
  using Passes = std::vector<std::pair<int, int>>;
  data::Bytes pixels(indices.pixels.begin(), indices.pixels.end());
  for (const auto& [first, step] :
       interlaced ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
    for (int row = first; row < height; row += step) {
      EGifPutLine(file, &pixels[data::ImageSize{row, width}.area()], width);
    }
  }
  EGifCloseFile(file, nullptr);
  GifFreeMapObject(palette);
  return bytes;
}

std::string with_orientation(std::string file, data::ImageSize size, int orientation) {
  const bool is_odd = orientation % 2 == 1;  // Cameras use both byte orders.
  const auto number = is_odd ? lowest_first : highest_first;
  const std::string exif = (is_odd ? "II" : "MM") + number(42, 2) + number(8, 4) + number(1, 2) +
                           number(TIFFTAG_ORIENTATION, 2) + number(3, 2) + number(1, 4) +
                           number(orientation, 2) + number(0, 6);
  if (file.starts_with("\xFF")) {
    const std::string xmp = "\xFF\xE1" + highest_first(6, 2) + "http";
    return file.insert(
        2, xmp + "\xFF\xE1" + highest_first(exif.size() + 8, 2) + "Exif" + number(0, 2) + exif);
  }
  if (file.starts_with("\x89")) {
    const std::string chunk = "eXIf" + exif;
    return file.insert(file.size() - 12,
                       highest_first(exif.size(), 4) + chunk +
                           highest_first(crc32_z(0, view(chunk).data(), chunk.size()), 4));
  }
  const std::string chunks = "WEBPVP8X" + lowest_first(10, 4) + lowest_first(8, 4) +
                             lowest_first(size.width - 1, 3) + lowest_first(size.height - 1, 3) +
                             file.substr(12) + "EXIF" + lowest_first(exif.size(), 4) + exif;
  return "RIFF" + lowest_first(chunks.size(), 4) + chunks;
}

}  // namespace roundel::testing
