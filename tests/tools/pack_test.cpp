#include "roundel/pack/pack.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <sstream>

#include "data/image_fixtures.hpp"

namespace roundel::testing {
namespace {

class Pack : public ::testing::Test {
 protected:
  /// Returns what it printed.
  std::string pack(const char* target, std::optional<int> resize = {}, bool force = false) const {
    std::ostringstream output;
    try {
      tool::run_pack({folder / "in", folder / target, resize, 95, force}, output, output);
    } catch (const data::InputError& error) {
      output << "error: " << error.what();
    }
    return output.str();
  }

  std::unique_ptr<data::ImageSet> packed(const char* name) const {
    return data::open_recordio({folder / name});
  }

  TemporaryFolder folder;
};

TEST_F(Pack, KeepsATreesBytesAndNames) {
  const std::string jpeg = jpeg_file(wavy_picture({30, 40}));
  write_file(folder / "in/train/ant/1.jpg", jpeg);
  write_file(folder / "in/train/bée/1.png", shade_png(2));
  write_file(folder / "in/val/bée/1.png", shade_png(3));
  EXPECT_TRUE(mentions(pack("new/out"), {"train.rec: 2 images in 2 classes", "val.rec: 1 images"}));
  const std::string first = record_part(image_payload(0, jpeg));
  EXPECT_TRUE(read_file(folder / "new/out/train.rec").starts_with(first));
  EXPECT_EQ(read_file(folder / "new/out/train.idx"), fmt::format("0\t0\n1\t{}\n", first.size()));
  EXPECT_EQ(read_file(folder / "new/out/train.classes"), "ant\nbée\n");
  const auto validation = open_dataset(folder / "new/out", data::Split::validation);
  EXPECT_EQ(validation->labels(), std::vector{1});
  EXPECT_EQ(shades_of(*validation), std::vector{3});
  EXPECT_TRUE(mentions(pack("one.rec"), {"validation data too", "one.rec: 2 images"}));
}

TEST_F(Pack, NamesCannotForgeALineOfOutput) {
  for (int index = 0; index < 100; ++index)
    write_file(folder / fmt::format("in/a/{}.png", index), shade_png(1));
  write_file(folder / "in/b/x\nforged.png", "");
  write_file(folder / "in/b/\x1B[2J.txt", "");
  EXPECT_TRUE(mentions(pack("o\nut.rec"), {"x\\nforged.png", "\\x1B[2J.txt", "o\\nut.rec: 100"}));
}

TEST_F(Pack, WritesClassNamesInUtf8) {
  write_file(folder / "in/a.rec", record_part(image_payload(0, shade_png(1))));
  write_file(folder / "in/classes.txt", "\xEA\xEE\xF2\n");
  std::ostringstream output;
  tool::run_pack(
      {.source = folder / "in", .target = folder / "out.rec", .resize = {}, .encoding = "cp1251"},
      output, output);
  EXPECT_EQ(read_file(folder / "out.classes"), "кот\n");
}

TEST_F(Pack, ShrinksOnlyWhatIsLarger) {
  write_file(folder / "in/a/1.jpg", jpeg_file(wavy_picture({300, 200})));
  write_file(folder / "in/a/2.png", png_file(wavy_picture({80, 120})));
  write_file(folder / "in/a/3.png", shade_png(1));
  pack("x.rec", 40);
  const auto images = packed("x.rec");
  const auto expect = [&](int index, data::ImageFormat format, data::ImageSize size) {
    const data::Bytes bytes = images->fetch(index);
    const auto reader = images->open(bytes);
    EXPECT_EQ(reader->format(), format);
    ASSERT_EQ(reader->size(), size);
    std::string planes(3 * size.area(), '\0');
    apply_eval_transform(*reader, {size, data::Transform::Style::thumbnail},
                         reinterpret_cast<std::uint8_t*>(planes.data()));
    EXPECT_LT(mean_difference(planes, wavy_picture(size).planes()), 7);
  };
  expect(0, data::ImageFormat::jpeg, {60, 40});
  expect(1, data::ImageFormat::png, {40, 60});
  EXPECT_EQ(bytes_of(images->fetch(2)), shade_png(1));
}

TEST_F(Pack, KeepsTheOrientation) {
  const Picture waves = wavy_picture({20, 40});
  write_file(folder / "in/a/1.jpg", with_orientation(jpeg_file(waves), waves.size, 6));
  write_file(folder / "in/a/2.tif", tiff_file(waves, 1, 8));
  for (const int side : {20, 10}) {
    pack("x.rec", side, true);
    for (const int index : {0, 1}) {
      const data::Bytes bytes = packed("x.rec")->fetch(index);
      EXPECT_EQ(turned_upright(data::open_image(bytes))->size(), (data::ImageSize{2 * side, side}));
    }
  }
}

TEST_F(Pack, LosesNothingOfArrays) {
  write_file(folder / "in/train-images-idx3-ubyte", idx_bytes({2, 2, 3}, "abcdefghijkl"));
  write_file(folder / "in/train-labels-idx1-ubyte", idx_bytes({2}, "\x07\x01"));
  write_file(folder / "in/t10k-images-idx3-ubyte", idx_bytes({1, 2, 3}, "mnopqr"));
  write_file(folder / "in/t10k-labels-idx1-ubyte", idx_bytes({1}, "\x02"));
  pack("out");
  EXPECT_EQ(open_training(folder / "out")->labels(), (std::vector{7, 1}));
  EXPECT_EQ(sample_of(*open_training(folder / "out"), 1), "ghijklghijklghijkl");
  EXPECT_EQ(sample_of(*open_training(folder / "out/val.rec"), 0), "mnopqrmnopqrmnopqr");

  std::filesystem::remove_all(folder / "in");
  const std::string planes = wavy_picture({32, 32}).planes();
  write_file(folder / "in/data_batch_1.bin", "\x03" + planes);
  pack("cifar.rec");
  EXPECT_EQ(sample_of(*open_training(folder / "cifar.rec"), 0), planes);

  std::filesystem::remove_all(folder / "in");
  write_dataset(folder / "in", {1, 2, 2}, {0});
  EXPECT_TRUE(mentions(pack("floats"), {"error: ", "floating-point"}));
}

TEST_F(Pack, SkipsOneInAHundredAndOtherwiseChangesNothing) {
  for (int index = 0; index < 99; ++index) {
    write_file(folder / fmt::format("in/a/{}.png", index), shade_png(index));
  }
  write_file(folder / "in/a/cut.png", shade_png(0).substr(0, 50));
  EXPECT_TRUE(mentions(pack("out"), {"skipped", "cut.png", "99 images", "1 skipped"}));
  const std::string before = read_file(folder / "out/train.rec");
  EXPECT_TRUE(mentions(pack("out"), {"error: ", "already there", "--force"}));
  write_file(folder / "in/a/1.png", "");
  EXPECT_TRUE(
      mentions(pack("out", {}, true), {"1.png: is empty", "cut.png", "error: ", "over 1%"}));
  EXPECT_EQ(read_file(folder / "out/train.rec"), before);
  EXPECT_FALSE(std::filesystem::exists(folder / "out/train.rec.partial"));
  EXPECT_TRUE(mentions(pack("out/train.rec/x"), {"error: ", "cannot be made a folder"}));
}

}  // namespace
}  // namespace roundel::testing
