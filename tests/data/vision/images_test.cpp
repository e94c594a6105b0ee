// Decoding, resizing and augmenting single images, and gathering them into batches.
#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "data/image_fixtures.hpp"
#include "data/loader/data_loader.hpp"
#include "data/vision/image.hpp"

namespace roundel::testing {
namespace {

using namespace data;
using Style = Transform::Style;

std::string resized(const std::string& file, const Region& region, ImageSize size,
                    Resolution detail = Resolution::full) {
  std::string planes(3 * size.area(), '\0');
  resize(open_image(view(file))->decode(region, size, detail), size,
         reinterpret_cast<std::uint8_t*>(planes.data()));
  return planes;
}

std::string decoded(const std::string& file) {
  const ImageSize size = open_image(view(file))->size();
  return resized(file, Region::whole(size), size);
}

std::string fault_of(const std::string& file) {
  return error_from<BadImage>([&] { decoded(file); });
}

std::string augmented(const std::string& file, const Transform& transform, std::uint64_t key) {
  std::string planes(3 * transform.size.area(), '\0');
  apply_train_transform(*open_image(view(file)), transform, key,
                        reinterpret_cast<std::uint8_t*>(planes.data()));
  return planes;
}

/// The triangle filter by its definition, over every pixel.
std::string resized_naively(const Picture& picture, const Region& region, ImageSize size) {
  const auto weight = [](int input, double start, double length, int output, int outputs) {
    const double step = length / outputs;
    return std::max(1 - std::abs(input + 0.5 - start - (output + 0.5) * step) / std::max(step, 1.0),
                    0.0);
  };
  Picture result{size, 3, {}};
  for (int place = 0; place < size.height * size.width; ++place) {
    double sums[3] = {};
    double total = 0;
    for (int row = 0; row < picture.size.height; ++row) {
      const double down = weight(row, region.top, region.height, place / size.width, size.height);
      for (int column = 0; down > 0 && column < picture.size.width; ++column) {
        const double both =
            down * weight(column, region.left, region.width, place % size.width, size.width);
        total += both;
        for (int channel = 0; channel < 3; ++channel) {
          sums[channel] +=
              both * view(picture.pixels)[3 * (row * picture.size.width + column) + channel];
        }
      }
    }
    for (const double sum : sums) result.pixels += static_cast<char>(std::lround(sum / total));
  }
  return result.planes();
}

TEST(Jpeg, EveryKindGivesRgb) {
  const ImageSize size{37, 50};
  const Picture waves = wavy_picture(size);
  EXPECT_LT(mean_difference(decoded(jpeg_file(waves)), waves.planes()), 4);
  EXPECT_EQ(decoded(jpeg_file(waves, JpegKind::progressive)), decoded(jpeg_file(waves)));
  EXPECT_EQ(decoded(jpeg_file(flat_picture(size, {77}))), std::string(3 * size.area(), 77));
  const Picture is_cmyk = flat_picture(size, {255, 100, 0, 204});
  for (const JpegKind kind : {JpegKind::baseline, JpegKind::ycck}) {
    EXPECT_LT(mean_difference(decoded(jpeg_file(is_cmyk, kind)),
                              flat_picture(size, {204, 80, 0}).planes()),
              1);
  }
}

TEST(Jpeg, HarmlessOdditiesAreRead) {
  const std::string file = jpeg_file(wavy_picture({20, 20}));
  EXPECT_EQ(decoded(file + std::string(999, 'x')), decoded(file));
  EXPECT_EQ(decoded(std::string(file).insert(file.find("\xFF\xDB"), "junk")), decoded(file));
}

TEST(Jpeg, DecodingOnlyTheCropChangesNothing) {
  const Picture waves = wavy_picture({203, 317});
  for (const JpegKind kind : {JpegKind::baseline, JpegKind::progressive}) {
    const std::string file = jpeg_file(waves, kind);
    for (std::uint64_t key = 0; key < 40; ++key) {
      const Region region = random_resized_crop(waves.size, key);
      DecodedCrop whole =
          open_image(view(file))->decode(Region::whole(waves.size), waves.size, Resolution::full);
      whole.region = region;
      for (const auto& [side, detail, tolerance] :
           {std::tuple{40, Resolution::full, 0.01}, std::tuple{17, Resolution::reduced, 7.0}}) {
        std::string expected(3 * side * side, '\0');
        resize(whole, {side, side}, reinterpret_cast<std::uint8_t*>(expected.data()));
        EXPECT_LT(mean_difference(resized(file, region, {side, side}, detail), expected), tolerance)
            << key;
      }
    }
  }
}

TEST(Jpeg, AScaledCropHasTheWholeImagesPixelsForEverySampling) {
  const Picture waves = wavy_picture({203, 317});
  // These are all that fit into the ten blocks of a coding unit.
  constexpr ImageSize samplings[] = {{1, 1}, {1, 2}, {1, 3}, {1, 4}, {2, 1}, {2, 2},
                                     {2, 3}, {2, 4}, {3, 1}, {3, 2}, {4, 1}, {4, 2}};
  const Region region{67, 131, 96, 96};
  for (const ImageSize sampling : samplings) {
    for (const JpegKind kind : {JpegKind::baseline, JpegKind::progressive}) {
      const std::string file = jpeg_file(waves, kind, sampling);
      for (const int shrink : {1, 2, 4, 8}) {
        DecodedCrop whole = open_image(view(file))
                                ->decode(Region::whole(waves.size),
                                         {waves.size.height / shrink, waves.size.width / shrink},
                                         Resolution::reduced);
        whole.region = {region.top / shrink, region.left / shrink, region.height / shrink,
                        region.width / shrink};
        const ImageSize size{96 / shrink, 96 / shrink};
        std::string expected(3 * size.area(), '\0');
        resize(whole, size, reinterpret_cast<std::uint8_t*>(expected.data()));
        EXPECT_LT(mean_difference(resized(file, region, size, Resolution::reduced), expected), 0.01)
            << sampling.width << 'x' << sampling.height << " shrunk by " << shrink;
      }
    }
  }
}

TEST(Png, EveryKindGivesRgb) {
  const ImageSize size{9, 8};
  const Picture waves = wavy_picture(size);
  EXPECT_EQ(decoded(png_file(waves)), waves.planes());
  EXPECT_EQ(decoded(png_file(waves, PNG_COLOR_TYPE_RGB, 8, true)), waves.planes());
  const auto expect = [&](const std::vector<int>& stored, int type, int depth,
                          const std::vector<int>& colour) {
    Picture picture = flat_picture({size.height, size.width * std::min(depth, 8) / 8}, stored);
    picture.size = size;
    EXPECT_EQ(decoded(png_file(picture, type, depth)), flat_picture(size, colour).planes()) << type;
  };
  expect({9}, PNG_COLOR_TYPE_GRAY, 8, {9, 9, 9});
  expect({255}, PNG_COLOR_TYPE_GRAY, 1, {255, 255, 255});
  expect({9, 0}, PNG_COLOR_TYPE_GRAY_ALPHA, 8, {9, 9, 9});
  expect({1, 2, 3, 0}, PNG_COLOR_TYPE_RGB_ALPHA, 8, {1, 2, 3});
  expect({7, 7, 8, 8, 250, 250}, PNG_COLOR_TYPE_RGB, 16, {7, 8, 250});
  expect({0x55}, PNG_COLOR_TYPE_PALETTE, 4, {5, 10, 15});
}

TEST(Images, EveryCutIsFound) {
  const Picture waves = wavy_picture({16, 16});
  for (const std::string& file :
       {jpeg_file(waves), jpeg_file(waves, JpegKind::progressive), png_file(waves)}) {
    const std::size_t end_marker = file[1] == 'P' ? 12 : 2;
    for (std::size_t size = 0; size + end_marker < file.size(); ++size) {
      EXPECT_THROW(resized(file.substr(0, size), {0, 0, 1, 1}, {1, 1}), BadImage) << size;
    }
  }
}

TEST(Images, NameWhatIsWrong) {
  EXPECT_EQ(fault_of(""), "is empty");
  EXPECT_TRUE(mentions(fault_of("<html>404</html>"), {"web page"}));
  EXPECT_TRUE(mentions(fault_of("RIFF1234WEBPVP8"), {"WebP"}));
  const std::string jpeg = jpeg_file(wavy_picture({64, 64}));
  EXPECT_TRUE(mentions(fault_of(jpeg.substr(0, 900)), {"truncated", "900 bytes"}));
  EXPECT_TRUE(mentions(fault_of(jpeg.substr(0, 900) + "\xFF\xD9"), {"premature end"}));
  const auto claiming = [&](const char* sizes) {
    return std::string(jpeg).replace(jpeg.find("\xFF\xC0") + 5, 4, sizes);
  };
  EXPECT_TRUE(mentions(fault_of(claiming("\xFE\x01\xFE\x01")), {"65025x65025", "the limit"}));
  EXPECT_TRUE(mentions(fault_of(claiming("\x20\x01\x20\x01")), {"8193x8193", "can hold"}));

  std::string png = shade_png(1);
  png[18] = png[22] = 0x20;
  EXPECT_TRUE(mentions(fault_of(png), {"PNG", "CRC"}));
  const uLong checksum = crc32(0, view(png).data() + 12, 17);
  for (int byte = 0; byte < 4; ++byte) png[32 - byte] = static_cast<char>(checksum >> (8 * byte));
  EXPECT_TRUE(mentions(fault_of(png), {"8200x8200", "can hold"}));
}

TEST(Resize, IsTheAntialiasedBilinearFilter) {
  Picture noise = wavy_picture({23, 31});
  for (std::size_t at = 0; at < noise.pixels.size(); ++at) {
    noise.pixels[at] = static_cast<char>(at * at * 37 / 5);
  }
  for (const Region region : {Region::whole(noise.size), Region{2.25, 5.5, 17.5, 9.75},
                              Region{22, 30, 1, 1}, Region{3, 4, 5, 7}}) {
    for (const ImageSize size : {ImageSize{1, 1}, {5, 7}, {11, 3}, {40, 33}}) {
      EXPECT_LT(mean_difference(resized(png_file(noise), region, size),
                                resized_naively(noise, region, size)),
                0.5);
    }
  }
}

TEST(Transform, CentreIsTorchvisions) {
  // Resize(256) makes 375x500 into 256x341, and CenterCrop(224) starts at row 16 and column 58.
  const Region region = center_crop({375, 500}, {{224, 224}, Style::photograph});
  EXPECT_DOUBLE_EQ(region.top, 16 * 375.0 / 256);
  EXPECT_DOUBLE_EQ(region.height, 224 * 375.0 / 256);
  EXPECT_DOUBLE_EQ(region.left, 58 * 500.0 / 341);
  EXPECT_DOUBLE_EQ(region.width, 224 * 500.0 / 341);
  EXPECT_DOUBLE_EQ(center_crop({342, 342}, {{299, 299}, Style::photograph}).height, 299);
  const Region all = center_crop({32, 48}, {{64, 96}, Style::thumbnail});
  EXPECT_EQ((std::vector{all.top, all.left, all.height, all.width}),
            (std::vector{0.0, 0.0, 32.0, 48.0}));
}

TEST(Transform, RandomCropsSpanTheUsualAreasAndShapes) {
  std::vector<double> areas;
  for (std::uint64_t key = 0; key < 2000; ++key) {
    const Region region = random_resized_crop({400, 400}, key);
    ASSERT_TRUE(region.top >= 0 && region.top + region.height <= 400);
    ASSERT_TRUE(region.left >= 0 && region.left + region.width <= 400);
    ASSERT_NEAR(std::log(region.width / region.height), 0, std::log(1.35));
    areas.push_back(region.height * region.width / (400 * 400));
  }
  EXPECT_NEAR(*std::min_element(areas.begin(), areas.end()), 0.08, 0.005);
  EXPECT_GT(*std::max_element(areas.begin(), areas.end()), 0.95);
}

TEST(Transform, AnyShapeOfImageCanBeFramed) {
  for (const ImageSize size : {ImageSize{1, 1}, {1, 900}, {700, 2}, {9, 17}}) {
    const Picture grey = flat_picture(size, {90, 90, 90});
    for (const std::string& file : {jpeg_file(grey), png_file(grey)}) {
      const Transform transform{{6, 6}, Style::photograph};
      std::string planes(108, '\0');
      apply_eval_transform(*open_image(view(file)), transform,
                           reinterpret_cast<std::uint8_t*>(planes.data()));
      EXPECT_EQ(planes, std::string(108, 90));
      for (int key = 0; key < 20; ++key) EXPECT_EQ(augmented(file, transform, key), planes);
    }
  }
}

TEST(Transform, ThumbnailsAreShiftedAndFlipped) {
  const Picture waves = wavy_picture({16, 16});
  const std::string planes = waves.planes();
  std::set<std::string> expected;
  for (int variant = 0; variant < 50; ++variant) {
    std::string moved(planes.size(), '\0');
    for (int at = 0; at < 3 * 256; ++at) {
      const int row = at / 16 % 16 + variant % 5 - 2;
      const int column = (variant < 25 ? at % 16 : 15 - at % 16) + variant / 5 % 5 - 2;
      if (row < 0 || row > 15 || column < 0 || column > 15) continue;
      moved[at] = planes[at / 256 * 256 + row * 16 + column];
    }
    expected.insert(moved);
  }
  std::set<std::string> seen;
  const std::string file = png_file(waves);
  for (int key = 0; key < 600; ++key)
    seen.insert(augmented(file, {{16, 16}, Style::thumbnail}, key));
  EXPECT_TRUE(seen == expected) << seen.size();
}

class Batches : public ::testing::Test {
 protected:
  Batches() {
    for (int index = 0; index < 12; ++index) {
      const bool corrupt = index == 1 || index == 8 || index == 9;
      write_file(folder / (std::string{static_cast<char>('a' + index)} + "/x.jpg"),
                 corrupt ? "junk" : jpeg_file(wavy_picture({40 + index, 50}, index)));
    }
    dataset = with_transform(open_image_folder(folder.path()), {{8, 8}, Style::photograph});
  }

  std::vector<Batch> gather(int size, int threads, std::optional<std::uint64_t> key) const {
    Prefetcher prefetcher(*dataset, size, 120 / size,
                          [&](std::int64_t number, auto& indices) {
                            indices.resize(size);
                            std::iota(indices.begin(), indices.end(), number * size % 12);
                          },
                          {threads, [&](std::int64_t) { return key; }});
    std::vector<Batch> batches(120 / size);
    for (Batch& batch : batches) batch = prefetcher.next();
    return batches;
  }

  static std::string joined(const std::vector<Batch>& batches) {
    std::string samples;
    for (const Batch& batch : batches) samples += bytes_of(batch.samples);
    return samples;
  }

  TemporaryFolder folder;
  std::unique_ptr<Dataset> dataset;
};

TEST_F(Batches, LeaveOutAndNameCorruptSamples) {
  const std::vector<Batch> batches = gather(2, 3, std::nullopt);
  EXPECT_EQ(batches[0].indices, std::vector<std::int64_t>{0});
  ASSERT_EQ(batches[0].skipped.size(), 1U);
  EXPECT_EQ(batches[0].skipped[0].index, 1);
  EXPECT_EQ(batches[0].skipped[0].message,
            folder / "b/x.jpg: is not a JPEG, PNG, BMP, WebP, TIFF or GIF image");
  EXPECT_TRUE(batches[4].labels.empty() && batches[4].samples.empty());
  EXPECT_EQ(batches[4].skipped.size(), 2U);
  EXPECT_TRUE(batches[7].skipped.empty());

  const Batch batch = gather(4, 2, std::nullopt)[0];
  EXPECT_EQ(batch.labels, (std::vector{0, 2, 3}));
  EXPECT_EQ(bytes_of(batch.samples),
            sample_of(*dataset, 0) + sample_of(*dataset, 2) + sample_of(*dataset, 3));
}

TEST_F(Batches, AugmentationDependsOnTheKeyAlone) {
  const std::string samples = joined(gather(12, 1, 7));
  EXPECT_TRUE(joined(gather(3, 1, 7)) == samples);
  EXPECT_TRUE(joined(gather(4, 5, 7)) == samples);
  EXPECT_GT(mean_difference(joined(gather(12, 1, 8)), samples), 10);
  EXPECT_GT(mean_difference(joined(gather(12, 1, std::nullopt)), samples), 10);
}

TEST_F(Batches, ThreadsPassOnErrorsAndStopEarly) {
  Prefetcher prefetcher(*dataset, 1, 1000,
                        [](std::int64_t number, auto& indices) {
                          if (number == 2) throw std::runtime_error("no choice");
                          indices.push_back(3);
                        },
                        {.threads = 4});
  for (int number = 0; number < 2; ++number) EXPECT_EQ(prefetcher.next().labels, std::vector{3});
  EXPECT_EQ(error_from<std::runtime_error>([&] { prefetcher.next(); }), "no choice");
}

TEST_F(Batches, OnlyDecodingGetsSeveralThreads) {
  EXPECT_EQ(prefetch_threads(*dataset, 16, true), 15);
  EXPECT_EQ(prefetch_threads(*dataset, 1, true), 1);
  EXPECT_EQ(prefetch_threads(*dataset, 16, false), 2);
  EXPECT_EQ(prefetch_threads(*make_synthetic({1, 2, 2}, 2, Split::validation), 16, true), 1);
}

}  // namespace
}  // namespace roundel::testing
