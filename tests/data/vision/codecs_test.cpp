// BMP, WebP, TIFF and GIF, files without an end marker, and EXIF's orientation.
#include <tiff.h>

#include "data/image_fixtures.hpp"

namespace roundel::testing {
namespace {

using namespace data;
using namespace std::string_literals;

std::string planes_from(ImageDecoder& decoder, const Region& region, ImageSize size) {
  std::string planes(3 * size.area(), '\0');
  resize(decoder.decode(region, size, Resolution::full), size,
         reinterpret_cast<std::uint8_t*>(planes.data()));
  return planes;
}

std::string stored_planes(const std::string& file) {
  const auto decoder = open_image(view(file));
  return planes_from(*decoder, Region::whole(decoder->size()), decoder->size());
}

std::string refusal_of_image(const std::string& file) {
  return error_from<BadImage>([&] { stored_planes(file); });
}

void expect_cuts_refused(const std::string& file, std::size_t spare_bytes) {
  for (std::size_t size = 0; size + spare_bytes < file.size(); ++size) {
    EXPECT_THROW(stored_planes(file.substr(0, size)), BadImage) << size << " of " << file.size();
  }
}

/// Returns what a viewer shows, following EXIF's table of where the first row and column lie.
Picture as_shown(const Picture& stored, int orientation) {
  const auto [height, width] = stored.size;
  Picture shown{orientation >= 5 ? ImageSize{width, height} : stored.size, 3, ""};
  for (int y = 0; y < shown.size.height; ++y) {
    for (int x = 0; x < shown.size.width; ++x) {
      const int rows[] = {y, y, height - 1 - y, height - 1 - y, x, height - 1 - x, height - 1 - x,
                          x};
      const int columns[] = {x, width - 1 - x, width - 1 - x, x, y,
                             y, width - 1 - y, width - 1 - y};
      shown.pixels +=
          stored.pixels.substr(3UL * (rows[orientation - 1] * width + columns[orientation - 1]), 3);
    }
  }
  return shown;
}

TEST(Bmp, EveryHeaderGivesThePixels) {
  const Picture waves = wavy_picture({5, 7});
  for (const int header_bytes : {12, 40, 52, 56, 64, 108, 124}) {
    EXPECT_EQ(stored_planes(bmp_file(waves, header_bytes)), waves.planes()) << header_bytes;
  }
  EXPECT_EQ(stored_planes(bmp_file({-2, 1}, 32, 0, "gap", "abc\0def\0"s)), "cfbead");
  const std::string masks = "\xFF\0\0\0\0\xFF\0\0\0\0\xFF\0"s;
  EXPECT_EQ(stored_planes(bmp_file({1, 1}, 32, 3, masks, "abcd")), "abc");
  expect_cuts_refused(bmp_file(waves), 3);
  EXPECT_TRUE(mentions(refusal_of_image(bmp_file({9000, 9000}, 24, 0, "", "")), {"can hold"}));
}

TEST(Bmp, PalettesAndRunsAreExpanded) {
  const std::string palette = "aaa_bbb_ccc_";
  const auto red = [](const std::string& file) {
    const std::string planes = stored_planes(file);
    return planes.substr(0, planes.size() / 3);
  };
  EXPECT_EQ(red(bmp_file({1, 3}, 1, 0, palette, "\xA0   ")), "bab");
  EXPECT_EQ(red(bmp_file({1, 3}, 8, 0, "aaabbbccc", "\2\1\x09 ", 12)), "cb\0"s);
  const std::string runs = bmp_file({2, 5}, 8, 1, palette, "\2\1\0\3\2\0\2_\0\0\0\2\3\0\2\1"s);
  EXPECT_EQ(red(runs), "aaabbbbcac");
  EXPECT_EQ(red(bmp_file({1, 6}, 4, 2, palette, "\3\x12\0\3\x01\x20"s)), "bcbabc");
  expect_cuts_refused(runs, 0);
}

TEST(Codecs, WebpAndTiffGiveThePixelsWithoutTransparency) {
  const Picture waves = wavy_picture({9, 7});
  const Picture faint = flat_picture({2, 2}, {200, 100, 50, 9});
  for (const std::string& file : {webp_file(waves), tiff_file(waves)}) {
    EXPECT_EQ(stored_planes(file), waves.planes());
    EXPECT_TRUE(mentions(refusal_of_image(file.substr(0, file.size() / 2)), {"cannot be decoded"}));
  }
  expect_cuts_refused(webp_file(waves), 0);
  for (const int compression : {COMPRESSION_LZW, COMPRESSION_ADOBE_DEFLATE, COMPRESSION_PACKBITS}) {
    EXPECT_EQ(stored_planes(tiff_file(waves, compression)), waves.planes());
  }
  for (const std::string& file : {webp_file(faint), tiff_file(faint)}) {
    EXPECT_EQ(stored_planes(file), flat_picture({2, 2}, {200, 100, 50}).planes());
  }
  EXPECT_EQ(stored_planes(tiff_file({{1, 1}, 1, "xx"})), "xxx");
  EXPECT_TRUE(mentions(refusal_of_image(tiff_file({{1, 1}, 1, "xxxx"})), {"over 16 bits"}));
}

TEST(Codecs, GifGivesItsFrameOnTheCanvas) {
  Picture indices{{11, 1}, 1, "\1\2\3\4\5\6\7\10\11\12\13"};
  for (const bool interlaced : {false, true}) {
    const std::string file = gif_file(indices, interlaced);
    EXPECT_EQ(stored_planes(file).substr(0, 11), indices.pixels);
    EXPECT_EQ(stored_planes(file.substr(0, file.size() - 2)), stored_planes(file));
    expect_cuts_refused(file, 2);
  }
  EXPECT_EQ(stored_planes(gif_file({{1, 1}, 1, "\2"}, false, 1)), "\0\0\0\2\0\0\0\4\0\0\0\6"s);
}

TEST(Codecs, AnEndMarkerIsNotNeededButThePixelsAre) {
  const Picture waves = wavy_picture({40, 40});
  const std::string jpeg = jpeg_file(waves);
  const std::string progressive = jpeg_file(waves, JpegKind::progressive);
  for (const auto& [file, marker] : {std::pair(jpeg, 2), {progressive, 2}, {png_file(waves), 12}}) {
    for (const int zeros : {0, 2, 100}) {
      const std::string unended = file.substr(0, file.size() - marker) + std::string(zeros, '\0');
      EXPECT_EQ(stored_planes(unended), stored_planes(file));
      EXPECT_THROW(open_image_as_version_1(view(unended)), BadImage);
    }
    EXPECT_EQ(open_image_as_version_1(view(file))->size(), waves.size);
    EXPECT_THROW(stored_planes(file.substr(0, file.size() - 60) + std::string(4000, '\0')),
                 BadImage);
  }
  const std::string all_scans_but_one = progressive.substr(0, progressive.rfind("\xFF\xC4"));
  EXPECT_TRUE(mentions(refusal_of_image(all_scans_but_one), {"truncated"}));
}

TEST(Orientation, TurnsEveryFormatUprightOnlyWhenAsked) {
  const Picture waves = wavy_picture({37, 50});
  const std::string plain[] = {png_file(waves), webp_file(waves), jpeg_file(waves)};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const Picture shown = as_shown(waves, orientation);
    std::vector<std::string> files{tiff_file(waves, COMPRESSION_NONE, orientation)};
    for (const std::string& file : plain) {
      files.push_back(with_orientation(file, waves.size, orientation));
      EXPECT_EQ(stored_planes(files.back()), stored_planes(file));
    }
    const Region crop{18, 3, 12, 16};
    const std::string expected = planes_from(*open_image(view(png_file(shown))), crop, {6, 4});
    for (const std::string& file : files) {
      EXPECT_EQ(open_image(view(file))->orientation(), orientation);
      const auto upright = turned_upright(open_image(view(file)));
      ASSERT_EQ(upright->size(), shown.size);
      EXPECT_LT(mean_difference(planes_from(*upright, crop, {6, 4}), expected),
                upright->format() == ImageFormat::jpeg ? 3 : 0.5)
          << orientation;
    }
  }
  EXPECT_EQ(open_image(view(with_orientation(plain[2], waves.size, 9)))->orientation(), 1);
}

}  // namespace
}  // namespace roundel::testing
