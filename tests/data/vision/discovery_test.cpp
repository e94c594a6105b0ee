// Downloaded data as it comes: mixed formats, odd layouts, other kinds of shards, and files that
// are not images at all.
#include <fmt/core.h>

#include "data/formats/scan_progress.hpp"
#include "data/image_fixtures.hpp"

namespace roundel::testing {
namespace {

using namespace data;
using namespace std::string_literals;
using Texts = std::vector<std::string>;

Picture grey_square(int shade) { return flat_picture({8, 8}, {shade, shade, shade}); }

TEST(ImageFolder, ReadsBmpWebpTiffAndGifUnlessVersion1Resumes) {
  const TemporaryFolder folder;
  write_file(folder / "a/1.BMP", bmp_file(grey_square(1)));
  write_file(folder / "a/2.webp", webp_file(grey_square(2)));
  write_file(folder / "b/3.tif", tiff_file(grey_square(3)));
  write_file(folder / "b/4.gif", gif_file(flat_picture({8, 8}, {4})));
  const auto resume = [&] {
    return open_images(locate(folder.path(), Split::training), {.resumes_version_1 = true});
  };
  EXPECT_TRUE(mentions(error_from<InputError>(resume), {"cannot be resumed", "only JPEG and PNG"}));
  write_file(folder / "b/5.png", shade_png(5));
  write_file(folder / "b/6.jpg", webp_file(grey_square(6)));
  EXPECT_EQ(shades_of(*open_training(folder.path())), (std::vector{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(notes_on(folder.path()), "");

  const auto released = resume();
  EXPECT_EQ(released->catalogue.labels, (std::vector{1, 1}));
  EXPECT_TRUE(mentions(released->catalogue.notes.at(0), {"0.1.0", "1.BMP and 3 more"}));
  EXPECT_THROW(released->open(released->fetch(1)), BadImage);
}

class Download : public ::testing::Test {
 protected:
  /// The images get the shades 1, 2 and so on.
  void add_images(const Texts& names) {
    for (const std::string& name : names) write_file(folder_ / name, shade_png(++shade_));
  }
  std::vector<int> shades(const std::string& path, Split split = Split::training) const {
    return shades_of(*open_dataset(folder_ / path, split));
  }
  std::string shard(const std::string& members) const {
    return write_file(folder_ / "x.tar", members + tar_end);
  }
  /// Has a sample for each label, in a member with this extension.
  std::string shard(const char* extension, const Texts& labels) const {
    std::string members = tar_member("README.txt", "About this set");
    for (std::size_t key = 0; key < labels.size(); ++key) {
      members += tar_member(fmt::format("{}.{}", key, extension), labels[key]) +
                 tar_member(fmt::format("{}.png", key), shade_png(1));
    }
    return shard(members);
  }

  TemporaryFolder folder_;
  int shade_ = 0;
};

TEST_F(Download, DoubledFoldersAreFollowed) {
  add_images({"train/train/a/1.png", "train/train/b/1.png", "test/test/b/1.png"});
  EXPECT_EQ(open_training(folder_.path())->class_names(), (Texts{"a", "b"}));
  EXPECT_EQ(open_dataset(folder_.path(), Split::validation)->class_names(), Texts{"b"});
}

TEST_F(Download, ValImagesNeedTheirCsvOfAnnotations) {
  add_images({"train/a/images/1.png", "train/b/images/1.png", "val/images/7.png"});
  EXPECT_FALSE(has_validation_split(folder_.path()));
  EXPECT_TRUE(mentions(notes_on(folder_.path()), {"val has no class folders"}));
  write_file(folder_ / "val/val_annotations.txt", "7.png\tb\t0\t3\t44\t62\n");
  EXPECT_EQ(shades("", Split::validation), std::vector{3});
  EXPECT_EQ(open_dataset(folder_.path(), Split::validation)->class_names(), Texts{"b"});
}

TEST_F(Download, AListOfIm2recIsReadAsCsv) {
  const std::string list =
      write_file(folder_ / "a.lst", "7\t1.000000\tb/1.png\n2\t0.000000\ta/1.png");
  EXPECT_TRUE(mentions(refusal_of(list), {"row 1", "--image-dir", ".rec file"}));
  add_images({"a/1.png", "b/1.png"});
  EXPECT_EQ(shades("a.lst"), (std::vector{2, 1}));
  EXPECT_EQ(open_training(list)->labels(), (std::vector{1, 0}));
}

TEST_F(Download, CsvFilesInAFolderAreReadUnlessItHasClasses) {
  add_images({"k/train_images/1.png", "k/train_images/2.png", "k/test_images/1.png",
              "k/test_images/2.png", "k/test_images/3.png"});
  write_file(folder_ / "k/train.csv", "id,label\n2,a\n1,b\n");
  write_file(folder_ / "k/test.csv", "id\n1\n2\n3\n");
  write_file(folder_ / "k/sample_submission.csv", "id,label\n1,a\n");
  EXPECT_EQ(shades("k"), (std::vector{2, 1}));
  EXPECT_TRUE(mentions(notes_on(folder_ / "k"), {"test.csv", "--val-data"}));
  write_file(folder_ / "k/val.csv", "id,label\ntest_images/3,a\n");
  EXPECT_EQ(shades("k", Split::validation), std::vector{5});

  add_images({"r/train/1.png", "r/valid/1.png", "c/ant/1.png", "c/bee/1.png"});
  for (const char* split : {"r/train", "r/valid"}) {
    write_file(folder_ / (split + "/_classes.csv"s), "filename, a, b\n1.png, 0, 1\n");
  }
  EXPECT_EQ(shades("r"), std::vector{6});
  EXPECT_EQ(shades("r", Split::validation), std::vector{7});
  write_file(folder_ / "c/labels.csv", "ant/1.png,x\n");
  EXPECT_EQ(shades("c"), (std::vector{8, 9}));
  EXPECT_TRUE(mentions(notes_on(folder_ / "c"), {"labels.csv is not read"}));
}

TEST_F(Download, ShardsMayHaveLabelsInJsonOrText) {
  const auto labels = [](const std::string& path) { return open_training(path)->labels(); };
  EXPECT_EQ(labels(shard("json", {R"({"w": 8, "label": 4})", R"({"cls": "2"})", "7.0"})),
            (std::vector{4, 2, 7}));
  EXPECT_EQ(labels(shard("txt", {"3\n", "0"})), (std::vector{3, 0}));
  const std::string named = shard("txt", {"sea lion", "ant\r\n", "ant"});
  EXPECT_EQ(labels(named), (std::vector{1, 0, 0}));
  EXPECT_EQ(open_training(named)->class_names(), (Texts{"ant", "sea lion"}));
  write_file(folder_ / "classes.txt", "sea lion\nbee\nant\n");
  EXPECT_EQ(labels(named), (std::vector{0, 2, 2}));
  EXPECT_EQ(labels(shard(tar_member("a.txt", "2") + tar_member("a.cls", "1") +
                         tar_member("a.webp", webp_file(grey_square(1))))),
            std::vector{1});

  EXPECT_TRUE(mentions(refusal_of(shard("json", {R"({"w": 8})"})), {".json, .png", "\"label\""}));
  EXPECT_TRUE(mentions(refusal_of(shard("json", {R"({"label": [1, 2]})"})), {"only one class"}));
  EXPECT_TRUE(mentions(refusal_of(shard("txt", {"0.5"})), {"\"0.5\"", "whole numbers"}));
  EXPECT_TRUE(mentions(refusal_of(shard("txt", {"a dog on a beach"})), {"caption"}));
}

TEST_F(Download, AKeyThatRecursInAShardIsANewSample) {
  for (const auto& [label, image] : {std::pair(".cls", ".png"), {".txt", ".input.png"}}) {
    std::string members;
    for (const char* key : {"a", "b", "a", "b"}) {
      ++shade_;
      members += tar_member(key + std::string(label), std::to_string(shade_ % 4)) +
                 tar_member(key + std::string(image), shade_png(shade_ % 4));
    }
    const auto dataset = open_training(shard(members));
    EXPECT_EQ(dataset->labels(), (std::vector{1, 2, 3, 0}));
    EXPECT_EQ(shades_of(*dataset), dataset->labels());
  }
}

TEST_F(Download, PatternsExpandAsInWebDataset) {
  EXPECT_EQ(expand_braces("{00..100}").front(), "000");
  EXPECT_EQ(expand_braces("{00..100}").size(), 101U);
  EXPECT_EQ(expand_braces("{0..10..5}"), (Texts{"0", "5", "10"}));
  EXPECT_EQ(expand_braces("{a{2..1},{b..c},}x::d{e}"),
            (Texts{"a2x", "a1x", "bx", "cx", "x", "d{e}"}));
  const std::string released = write_file(folder_ / "00.tar", "");
  EXPECT_EQ(expand_braces(folder_ / "{00..100}.tar").front(), released);
}

TEST_F(Download, OtherDataIsNamedWithWhatToDo) {
  const std::tuple<const char*, std::string, const char*> files[] = {
      {"a.xlsx", "PK\3\4", "Excel workbook. Save it as CSV"},
      {"a.zip", "PK\3\4", "zip archive. Unpack"},
      {"a.npy", "\x93NUMPY", "NumPy array. Save its samples with safetensors"},
      {"a.csv.gz", gzipped("a,b"), "gzip. Unpack"},
      {"a.csv", "version https://git-lfs", "git lfs pull"},
      {"a.dat", "\1\2\3", "no known format"},
      {"a.json", R"({"images": []})", "is JSON"},
      {"a.jsonl", R"({"text": "Once"})", "--model gpt-char"},
      {"a.txt", "Once upon a time", "--model gpt-char"},
      {"talk", "Hello\tHi\n", "--model seq2seq"},
      {"picture", shade_png(1), "names one image"},
      {"nothing", "", "is empty"}};
  for (const auto& [name, bytes, advice] : files) {
    EXPECT_TRUE(mentions(refusal_of(write_file(folder_ / name, bytes)), {name, advice}));
  }
  write_file(folder_ / "cornell/movie_lines.txt", "");
  write_file(folder_ / "books/a/1.txt", "");
  write_file(folder_ / "scans/a/1.dcm", "");
  EXPECT_TRUE(mentions(refusal_of(folder_ / "cornell"), {"dialogues", "--model seq2seq"}));
  EXPECT_TRUE(mentions(refusal_of(folder_ / "books"), {"text", "--model gpt-char"}));
  EXPECT_TRUE(mentions(refusal_of(folder_ / "scans"), {"a/1.dcm", "WebP"}));
}

TEST_F(Download, ALongFirstPassOverFoldersShardsOrCsvShowsProgress) {
  add_images({"set/a/1.png", "set/b/1.png"});
  const auto shown = [](const std::string& path, int columns,
                        std::chrono::milliseconds delay = {}) {
    std::string output;
    const auto print = [&](const std::string& line, bool in_place) {
      output += in_place ? "\r" + line : line + "\n";
    };
    const ScanProgressDisplay display(print, columns, delay);
    open_training(path);
    return output;
  };
  const std::string record = record_part(image_payload(0, shade_png(1)));
  EXPECT_TRUE(mentions(shown(folder_ / "set", 0), {"listing", "set: 2 files, 50%\n"}));
  EXPECT_TRUE(mentions(shown(write_file(folder_ / "a\n.rec", record + record), 0),
                       {"indexing", "a\\n.rec: 2 records, 100%\n"}));
  EXPECT_TRUE(mentions(shown(shard("cls", {"0", "1"}), 0), {"indexing", "x.tar: 2 samples"}));
  const std::string table = write_file(folder_ / "a.csv", "set/a/1.png,a\nset/b/1.png,b\n");
  EXPECT_TRUE(shown(table, 19).ends_with("\ra.csv: 2 rows, 50%\r"));
  EXPECT_EQ(shown(table, 0, std::chrono::hours(1)), "");
}

}  // namespace
}  // namespace roundel::testing
