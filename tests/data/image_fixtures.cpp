#include "data/image_fixtures.hpp"

#include <fmt/core.h>
#include <jpeglib.h>
#include <png.h>

#include <cmath>
#include <cstdlib>

namespace roundel::testing {

std::string Picture::planes() const {
  std::string planes;
  for (int channel = 0; channel < channels; ++channel) {
    for (std::size_t at = channel; at < pixels.size(); at += channels) planes += pixels[at];
  }
  return planes;
}

Picture flat_picture(data::ImageSize size, const std::vector<int>& colour) {
  Picture picture{size, static_cast<int>(colour.size()), {}};
  const std::string pixel(colour.begin(), colour.end());
  for (std::size_t left = size.area(); left > 0; --left) picture.pixels += pixel;
  return picture;
}

Picture wavy_picture(data::ImageSize size, int seed) {
  Picture picture{size, 3, {}};
  for (int row = 0; row < size.height; ++row) {
    for (int column = 0; column < size.width; ++column) {
      const double down = 9.0 * row / size.height;
      const double along = 11.0 * column / size.width;
      for (const double phase : {down + seed, along + 2 * seed, down - along}) {
        picture.pixels += static_cast<char>(static_cast<int>(128 + 100 * std::sin(phase)));
      }
    }
  }
  return picture;
}

std::string jpeg_file(const Picture& picture, JpegKind kind,
                      std::optional<data::ImageSize> sampling) {
  jpeg_compress_struct codec{};
  jpeg_error_mgr errors{};
  codec.err = jpeg_std_error(&errors);
  jpeg_create_compress(&codec);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&codec, &bytes, &size);
  codec.image_height = picture.size.height;
  codec.image_width = picture.size.width;
  codec.input_components = picture.channels;
  codec.in_color_space = picture.channels == 1   ? JCS_GRAYSCALE
                         : picture.channels == 3 ? JCS_RGB
                                                 : JCS_CMYK;
  jpeg_set_defaults(&codec);
  jpeg_set_quality(&codec, 95, TRUE);
  if (kind == JpegKind::ycck) jpeg_set_colorspace(&codec, JCS_YCCK);
  if (kind == JpegKind::progressive) jpeg_simple_progression(&codec);
  if (sampling) {
    codec.comp_info[0].v_samp_factor = sampling->height;
    codec.comp_info[0].h_samp_factor = sampling->width;
  }
  jpeg_start_compress(&codec, TRUE);
  std::string pixels = picture.pixels;
  for (std::size_t at = 0; at < pixels.size(); at += pixels.size() / picture.size.height) {
    auto* row = reinterpret_cast<JSAMPROW>(&pixels[at]);
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);
  jpeg_destroy_compress(&codec);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

std::string png_file(const Picture& picture, int colour_type, int depth, bool interlaced) {
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  png_set_write_fn(
      png, &file,
      [](png_structp own, png_bytep bytes, std::size_t count) {
        static_cast<std::string*>(png_get_io_ptr(own))->append(bytes, bytes + count);
      },
      [](png_structp) {});
  png_set_IHDR(png, info, picture.size.width, picture.size.height, depth, colour_type,
               interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE, 0, 0);
  if (colour_type == PNG_COLOR_TYPE_PALETTE) {
    std::vector<png_color> palette(16);
    for (int index = 0; index < 16; ++index) {
      palette[index] = {png_byte(index), png_byte(2 * index), png_byte(3 * index)};
    }
    png_set_PLTE(png, info, palette.data(), 16);
    const png_byte opacities[16] = {};
    png_set_tRNS(png, info, opacities, 16, nullptr);
  }
  std::string pixels = picture.pixels;
  std::vector<png_bytep> rows;
  for (std::size_t at = 0; at < pixels.size(); at += pixels.size() / picture.size.height) {
    rows.push_back(reinterpret_cast<png_bytep>(&pixels[at]));
  }
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

std::string shade_png(int shade) { return png_file(flat_picture({8, 8}, {shade, shade, shade})); }

std::string image_payload(float label, const std::string& image,
                          const std::vector<float>& label_array) {
  return bytes_of<std::uint32_t>({static_cast<std::uint32_t>(label_array.size())}) +
         bytes_of<float>({label}) + std::string(16, '\0') +
         (label_array.empty() ? "" : bytes_of(label_array)) + image;
}

std::string record_part(const std::string& bytes, std::uint32_t kind) {
  const auto length = static_cast<std::uint32_t>(bytes.size());
  return bytes_of<std::uint32_t>({0xCED7230A, kind << 29 | length}) + bytes +
         std::string((4 - length % 4) % 4, '\0');
}

std::string tar_member(const std::string& name, const std::string& contents, char type,
                       const std::string& size) {
  std::string header(512, '\0');
  const auto put = [&](int at, const std::string& text) { header.replace(at, text.size(), text); };
  put(0, name);
  put(124, size.empty() ? fmt::format("{:011o}", contents.size()) : size);
  put(148, std::string(8, ' ') + type);
  put(257, "ustar");
  unsigned sum = 0;
  for (const char byte : header) sum += static_cast<unsigned char>(byte);
  put(148, fmt::format("{:06o}", sum) + '\0');
  return header + contents + std::string((512 - contents.size() % 512) % 512, '\0');
}

data::ByteView view(const std::string& bytes) {
  return {reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

std::string sample_of(const data::Dataset& dataset, std::int64_t index) {
  std::string bytes(sample_bytes(dataset.extent(), dataset.type()), '\0');
  dataset.read(index, reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

std::vector<int> shades_of(const data::Dataset& dataset) {
  std::vector<int> shades(dataset.size());
  for (std::int64_t index = 0; index < dataset.size(); ++index) {
    shades[index] = static_cast<unsigned char>(sample_of(dataset, index)[0]);
  }
  return shades;
}

double mean_difference(const std::string& left, const std::string& right) {
  if (left.size() != right.size()) return INFINITY;
  double sum = 0;
  for (std::size_t at = 0; at < left.size(); ++at) {
    sum += std::abs(static_cast<unsigned char>(left[at]) - static_cast<unsigned char>(right[at]));
  }
  return sum / static_cast<double>(left.size());
}

std::unique_ptr<data::Dataset> open_training(const std::string& path) {
  return open_dataset(path, data::Split::training);
}

std::string refusal_of(const std::string& path) {
  return error_from<data::InputError>([&] { open_training(path); });
}

std::string notes_on(const std::string& path) {
  std::string text;
  const auto images = data::open_images(data::locate(path, data::Split::training));
  for (const std::string& note : images->catalogue.notes) text += note + '\n';
  return text;
}

}  // namespace roundel::testing
