// The containers of images, and how they are found.
#include <fmt/core.h>

#include <filesystem>

#include "data/formats/files.hpp"
#include "data/formats/recordio.hpp"
#include "data/formats/text_file.hpp"
#include "data/image_fixtures.hpp"
#include "data/vision/image_set.hpp"

namespace roundel::testing {
namespace {

using namespace data;
using namespace std::string_literals;
using Names = std::vector<std::string>;

std::string shade_record(int label, int shade) {
  return record_part(image_payload(static_cast<float>(label), shade_png(shade)));
}

std::string shade_members(const std::string& key, const std::string& label, int shade) {
  return tar_member(key + ".cls", label) + tar_member(key + ".png", shade_png(shade));
}

std::string corruption_of(const Dataset& dataset, std::int64_t index) {
  return error_from<CorruptSample>([&] { sample_of(dataset, index); });
}

TEST(ImageFolder, ReadsFilesAsPeopleHaveThem) {
  const TemporaryFolder folder;
  const std::string root = folder / "mes données {1}";
  write_file(root + "/zèbre/b c.JPEG", shade_png(4));
  write_file(root + "/zèbre/deeper/a.Png", shade_png(5));
  write_file(root + "/caf\xE9/1.JPG", jpeg_file(flat_picture({8, 8}, {3})));
  write_file(root + "/Train/1.png", shade_png(1));
  write_file(folder / "elsewhere/1.png", shade_png(2));
  std::filesystem::create_directory_symlink(folder / "elsewhere", root + "/bus");
  for (const char* litter : {".DS_Store", "zèbre/._b c.JPEG", "zèbre/Thumbs.db", "README.txt",
                             "__MACOSX/bus/1.png", ".ipynb_checkpoints/1.png", "source.tar.gz"}) {
    write_file(root + "/" + litter, "litter");
  }
  const auto dataset = open_training(root);
  EXPECT_EQ(dataset->class_names(), (Names{"Train", "bus", "café", "zèbre"}));
  EXPECT_EQ(dataset->labels(), (std::vector{0, 1, 2, 3, 3}));
  EXPECT_EQ(shades_of(*dataset), (std::vector{1, 2, 3, 4, 5}));
  EXPECT_EQ(dataset->extent(), (nn::SampleShape{3, 8, 8}));
  EXPECT_EQ(dataset->type(), nn::SampleType::photo);
  EXPECT_FALSE(has_validation_split(root));
  EXPECT_EQ(notes_on(root), "");

  write_file(root + "/bus/2.heic", "");
  std::filesystem::create_directory(root + "/empty");
  EXPECT_TRUE(mentions(notes_on(root), {"left out", "bus/2.heic", "no images", "/empty"}));
  write_file(root + "/Train/1.png", "");
  EXPECT_EQ(corruption_of(*dataset, 0), root + "/Train/1.png: is empty");
  std::filesystem::create_directory_symlink(root + "/zèbre", root + "/zèbre/loop");
  EXPECT_TRUE(mentions(refusal_of(root), {"zèbre/loop", "link"}));
}

TEST(ImageFolder, ValidationTakesTheTrainingSetsNumbers) {
  const TemporaryFolder folder;
  write_file(folder / "train/ant/1.png", shade_png(1));
  write_file(folder / "train/bee/1.png", shade_png(2));
  write_file(folder / "test/1.png", shade_png(3));
  EXPECT_FALSE(has_validation_split(folder.path()));
  EXPECT_TRUE(mentions(notes_on(folder.path()), {"test has no class folders"}));
  write_file(folder / "extra/ant/1.png", shade_png(3));
  EXPECT_TRUE(mentions(notes_on(folder.path()), {"extra holds images", "left out"}));
  EXPECT_TRUE(mentions(notes_on(folder / "extra"), {"only one class", "extra/ant"}));
  write_file(folder / "Val/bee/1.png", shade_png(4));
  ASSERT_TRUE(has_validation_split(folder.path()));
  EXPECT_EQ(shades_of(*open_dataset(folder.path(), Split::validation)), std::vector{4});

  const auto renumbered = [&] {
    const auto images = open_images(locate(folder.path(), Split::validation));
    images->catalogue.remap_labels(open_training(folder.path())->class_names(), "the other");
    return images->catalogue.labels;
  };
  EXPECT_EQ(renumbered(), std::vector{1});
  write_file(folder / "Val/cat/1.png", shade_png(5));
  EXPECT_TRUE(mentions(error_from<InputError>(renumbered), {"Val", "\"cat\"", "the other"}));
}

TEST(ImageFolder, ComposedAndDecomposedNamesAreOneClass) {
  for (const auto& [known, found] :
       {std::pair("ros\u00E9", "rose\u0301"), std::pair("rose\u0301", "ros\u00E9")}) {
    Catalogue validation{"val", std::vector{0}, {found}, {}};
    validation.remap_labels({"blue", known}, "train");
    EXPECT_EQ(validation.labels, std::vector{1});
  }
}

/// Writes an image into each folder, with its place in the list for a shade.
std::string write_tree(const std::string& root, const Names& folders) {
  for (std::size_t shade = 0; shade < folders.size(); ++shade) {
    write_file(root + "/" + folders[shade] + "/1.png", shade_png(static_cast<int>(shade)));
  }
  return root;
}

std::string refusal_on_version_1_resume(const std::string& path, Split split = Split::training) {
  return error_from<InputError>(
      [&] { open_images(locate(path, split), {.resumes_version_1 = true}); });
}

TEST(ImageFolder, FoldersThatMentionSplitsAndHoldTheSameClassesAreSplits) {
  for (const auto& [training, validation] :
       {std::pair<std::string, std::string>{"training_set", "test_set"},
        {"TrainImages", "ValImages"},
        {"seg_train/seg_train", "seg_test/seg_test"},
        {"train", "validation data"},
        {"train2017", "val"}}) {
    const TemporaryFolder folder;
    const std::string root =
        write_tree(folder.path(), {training + "/a", training + "/b", validation + "/b"});
    EXPECT_EQ(open_training(root)->class_names(), (Names{"a", "b"})) << training;
    EXPECT_EQ(shades_of(*open_dataset(root, Split::validation)), std::vector{2}) << training;
    EXPECT_EQ(notes_on(root), "");
    EXPECT_TRUE(
        mentions(refusal_on_version_1_resume(root, Split::validation), {"cannot be resumed"}));
  }
  const TemporaryFolder folder;
  const std::string three =
      write_tree(folder / "3", {"x_train/a", "x_train/b", "x_test/a", "x_val/a", "x_pred"});
  EXPECT_EQ(shades_of(*open_dataset(three, Split::validation)), std::vector{3});
  EXPECT_TRUE(mentions(notes_on(three), {"x_pred holds images, but is left out"}));
  EXPECT_TRUE(mentions(refusal_on_version_1_resume(three), {"splits for classes", "new run"}));
  const std::string unlabelled =
      write_tree(folder / "u", {"train_set/a", "train_set/b", "test_set"});
  EXPECT_FALSE(has_validation_split(unlabelled));
  EXPECT_TRUE(mentions(notes_on(unlabelled), {"test_set holds images, but is left out"}));
  EXPECT_TRUE(
      mentions(refusal_of(write_tree(folder / "2", {"train_1/a", "train_1/b", "train_2/a"})),
               {"two folders of training data", "train_2"}));
  EXPECT_TRUE(
      mentions(refusal_of(write_tree(folder / "0", {"val_set/a", "val_set/b", "test_set/a"})),
               {"only validation"}));
}

TEST(ImageFolder, ClassesMayHaveNamesLikeSplits) {
  for (const Names& folders :
       {Names{"bullet_train", "test_tube"}, Names{"bullet_train/images", "test_tube/images"},
        Names{"bullet_train/new", "bullet_train/old", "test_tube/empty", "test_tube/full"},
        Names{"train_station/day", "train_station/night", "valley/day", "beach/day"}}) {
    const TemporaryFolder folder;
    EXPECT_EQ(open_training(write_tree(folder.path(), folders))->size(), std::ssize(folders));
    EXPECT_FALSE(has_validation_split(folder.path())) << folders[0];
  }
}

TEST(ImageFolder, OnlySmallImagesOfOneSizeKeepIt) {
  const auto extent_of = [](const std::vector<ImageSize>& sizes) {
    const TemporaryFolder folder;
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      write_file(folder / fmt::format("a/{}.png", index),
                 png_file(flat_picture(sizes[index], {1}), 0));
    }
    return open_training(folder.path())->extent();
  };
  EXPECT_EQ(extent_of({{20, 30}, {20, 30}}), (nn::SampleShape{3, 20, 30}));
  EXPECT_EQ(extent_of({{20, 30}, {30, 20}}), (nn::SampleShape{3, 224, 224}));
  EXPECT_EQ(extent_of({{129, 129}}), (nn::SampleShape{3, 224, 224}));
}

TEST(Formats, NameWhatTheyCannotRead) {
  const TemporaryFolder folder;
  EXPECT_TRUE(mentions(refusal_of(write_file(folder / "a/1.png", "")), {"one image"}));
  EXPECT_TRUE(mentions(refusal_of(folder / "a"), {"no classes"}));
  EXPECT_TRUE(mentions(refusal_of(folder.path()), {"none of the 1 images", "1.png: is empty"}));
  EXPECT_TRUE(mentions(refusal_of(write_file(folder / "x.idx", "")), {"give its .rec"}));
  write_file(folder / "flat/test/1.png", shade_png(0));
  write_file(folder / "flat/train/cat.1.png", shade_png(0));
  EXPECT_TRUE(mentions(refusal_of(folder / "flat"), {"flat/train: holds images, but no classes"}));
  write_file(folder / "python/data_batch_1", "");
  EXPECT_TRUE(mentions(refusal_of(folder / "python"), {"binary version"}));
  write_file(folder / "half/val.rec", shade_record(0, 0));
  EXPECT_TRUE(mentions(refusal_of(folder / "half"), {"only validation"}));
}

TEST(RecordIo, JoinsPartsAndTakesTheFirstOfSeveralLabels) {
  const TemporaryFolder folder;
  // The record's two ids hold the magic number three times.
  const std::string payload = image_payload(2, shade_png(20));
  const std::string parts = record_part(payload.substr(0, 8), 1) + record_part("", 2) +
                            record_part("abcd", 2) + record_part(payload.substr(24), 3);
  const std::string magic(record_magic);
  const std::string joined =
      payload.substr(0, 8) + magic + magic + "abcd" + magic + payload.substr(24);
  EXPECT_EQ(encode_record(joined), parts);
  EXPECT_EQ(encode_record("a" + magic), record_part("a" + magic));

  const std::string path = write_file(
      folder / "no ending", record_part(image_payload(0, "", {4, 9e9F})) + shade_record(1, 10) +
                                parts + record_part(image_payload(9, shade_png(30), {3, 0.5})));
  const auto dataset = open_training(path);
  EXPECT_EQ(dataset->labels(), (std::vector{1, 2, 3}));
  EXPECT_EQ(shades_of(*dataset), (std::vector{10, 20, 30}));
  EXPECT_TRUE(mentions(notes_on(path), {"1 records that hold only labels"}));
  const Bytes read = read_record(InputFile(write_file(path, parts)), 0, 1 << 20).payload;
  EXPECT_EQ(bytes_of(read), joined);
}

TEST(RecordIo, ArraysOfLabelsAreReadOnlyIfTheyGiveOneClass) {
  const TemporaryFolder folder;
  const auto with_labels = [&](const std::vector<std::vector<float>>& rows) {
    std::string records;
    for (const auto& row : rows) records += record_part(image_payload(0, shade_png(1), row));
    return write_file(folder / "x.rec", records);
  };
  const std::string one_hot = with_labels({{0, 0, 1}, {1, 0, 0}, {0, 1, 0}});
  EXPECT_EQ(open_training(one_hot)->labels(), (std::vector{2, 0, 1}));
  EXPECT_TRUE(mentions(notes_on(one_hot), {"one-hot rows of 3 classes"}));
  EXPECT_TRUE(mentions(refusal_on_version_1_resume(one_hot), {"cannot be resumed", "one-hot"}));
  EXPECT_EQ(open_training(with_labels({{4}, {5}}))->labels(), (std::vector{4, 5}));
  const std::string padded = with_labels({{1, 0}, {0, 0}, {7, 0}});
  EXPECT_EQ(open_training(padded)->labels(), (std::vector{1, 0, 7}));
  EXPECT_TRUE(mentions(notes_on(padded), {"3 records have 2 labels"}));
  EXPECT_TRUE(mentions(refusal_of(with_labels({{2, 5, 0, 0, 0, 1, 1}, {2, 5, 1, 0, 0, 1, 1}})),
                       {"record 1", "7 labels", "[2, 5, 1, 0, 0, 1, 1]", "object detection"}));
  EXPECT_TRUE(
      mentions(refusal_of(with_labels({{1, 1, 0}, {0, 1, 1}})), {"which of them is the class"}));
}

TEST(RecordIo, FollowsItsIndex) {
  const TemporaryFolder folder;
  const std::string first = shade_record(0, 10);
  const std::string path = write_file(folder / "x.rec", first + shade_record(1, 20));
  const auto with_index = [&](const std::string& text) {
    write_file(folder / "x.idx", fmt::format(fmt::runtime(text), first.size()));
    return folder / "x.rec";
  };
  for (const char* text : {"7\t{}\n3\t0\n",
                           "\xEF\xBB\xBF"
                           "7\t{}\r\n\r\n3\t0",
                           "a {} \rb,0\r"}) {
    EXPECT_EQ(shades_of(*open_training(with_index(text))), (std::vector{20, 10}));
    EXPECT_EQ(notes_on(path), "");
  }
  EXPECT_TRUE(mentions(notes_on(with_index("0\t{}\n")), {"lists only part", "1 records"}));
  EXPECT_TRUE(mentions(refusal_of(with_index("0\t0\n1\t-4\n")), {"x.idx: line 2", "1\\t-4"}));
  EXPECT_TRUE(mentions(refusal_of(with_index("0\t0\n1\t4\n")), {"x.idx", "byte 4", "no record"}));
  EXPECT_TRUE(mentions(refusal_of(with_index("0\t99999\n")), {"line 1", "99999", "truncated"}));
  EXPECT_TRUE(mentions(refusal_of(with_index("0\t0\n1\t0\n")), {"twice"}));
  EXPECT_TRUE(mentions(refusal_of(with_index("")), {"no records"}));
}

TEST(RecordIo, AFolderHoldsBothSplitsAndTheirNames) {
  const TemporaryFolder folder;
  write_file(folder / "set_train_1.rec", shade_record(1, 20));
  write_file(folder / "set_train_0.REC", shade_record(0, 10));
  write_file(folder / "set_val.rec", shade_record(1, 30));
  write_file(folder / "test.rec", shade_record(1, 40));
  write_file(folder / "._set_train_0.rec", "litter");
  write_file(folder / "classes.txt", "ant\nbee\n");
  EXPECT_EQ(shades_of(*open_training(folder.path())), (std::vector{10, 20}));
  EXPECT_EQ(shades_of(*open_dataset(folder.path(), Split::validation)), std::vector{30});
  EXPECT_EQ(open_training(folder.path())->class_names(), (Names{"ant", "bee"}));
  write_file(folder / "interval.rec", shade_record(1, 50));
  EXPECT_TRUE(mentions(notes_on(folder.path()), {"left out 1", "interval.rec"}));
  write_file(folder / "set_val.classes", "ant");
  EXPECT_TRUE(mentions(refusal_of(folder / "set_val.rec"), {"label 1", "names only 1"}));
}

TEST(RecordIo, NamesWhatIsWrong) {
  const TemporaryFolder folder;
  const std::string good = shade_record(0, 1);
  const std::string second = fmt::format("at byte {}", good.size());
  const auto after_good = [&](const std::string& bytes) {
    return write_file(folder / "x.rec", good + bytes);
  };
  const std::pair<std::string, const char*> cases[] = {
      {"not a record", "magic number"},
      {record_part("abcd", 3), "out of order"},
      {record_part("abcd", 1) + good, "out of order"},
      {record_part("abcd", 1), "truncated"},
      {bytes_of<std::uint32_t>({0xCED7230A, 0x1FFFFFFF}), "claims 536870911 bytes"},
      {shade_record(-1, 0), "the label -1"},
      {shade_record(1'000'000, 0), "the label 1000000"},
      {record_part(image_payload(0.5, shade_png(0))), "the label 0.5"},
      {record_part(image_payload(NAN, shade_png(0))), "the label nan"},
  };
  for (const auto& [bytes, cause] : cases) {
    EXPECT_TRUE(mentions(refusal_of(after_good(bytes)), {"x.rec", second, cause}));
  }
  for (std::size_t size = 1; size < good.size() - 3; ++size) {
    EXPECT_TRUE(mentions(refusal_of(after_good(good.substr(0, size))), {second, "truncated"}));
  }
  for (const std::string& payload : {"short"s, std::string(99, 'x'), image_payload(-7, "junk")}) {
    EXPECT_TRUE(mentions(corruption_of(*open_training(after_good(record_part(payload))), 1),
                         {"x.rec, record 1 " + second}));
  }
  EXPECT_TRUE(mentions(refusal_of(write_file(folder / "x.rec", "")), {"is empty"}));
  EXPECT_TRUE(mentions(refusal_of(write_file(folder / "x.rec", record_part("words"))),
                       {"valid RecordIO", "not of images", "\"words\""}));
}

TEST(WebDataset, ReadsWhatTarWrites) {
  const TemporaryFolder folder;
  const std::string deep = std::string(70, 'd') + ".v2/" + std::string(70, 'e');
  for (const auto& [key, shade] : {std::pair{deep + "/é 1", 1}, std::pair{deep + "/é 2", 2}}) {
    write_file(folder / "in/" + key + ".PNG", shade_png(shade));
    write_file(folder / "in/" + key + ".cls", std::to_string(shade + 4) + "\r\n");
    write_file(folder / "in/" + key + ".json", "{}");
  }
  write_file(folder / "in/._x.png", "litter");
  for (const char* flags : {"--format=gnu", "--format=pax", "--format=ustar", "-z"}) {
    ASSERT_EQ(run_shell(fmt::format("tar -C '{0}/in' --sort=name {1} -cf '{0}/shard' .",
                                    folder.path(), flags))
                  .status,
              0);
    const auto dataset = open_training(folder / "shard");
    EXPECT_EQ(dataset->labels(), (std::vector{5, 6})) << flags;
    EXPECT_EQ(shades_of(*dataset), (std::vector{1, 2})) << flags;
  }
}

TEST(WebDataset, JoinsMembersByKey) {
  const TemporaryFolder folder;
  const auto dataset = open_training(write_file(
      folder / "x.tar", tar_member("a.mask.png", shade_png(9)) + tar_member("b.cls", " 2.0\n") +
                            shade_members("a",
                                          "\xEF\xBB\xBF"
                                          "1",
                                          10) +
                            tar_member("b.jpg", shade_png(20)) + tar_end +
                            tar_member("c.png", shade_png(30)) + tar_member("d.cls", "0") +
                            tar_end));
  EXPECT_EQ(dataset->labels(), (std::vector{1, 2, 0, 0}));
  EXPECT_EQ(sample_of(*dataset, 0)[0], 10);
  EXPECT_EQ(sample_of(*dataset, 1)[0], 20);
  EXPECT_EQ(corruption_of(*dataset, 2), folder / "x.tar, sample \"c\": has no .cls member");
  EXPECT_TRUE(mentions(corruption_of(*dataset, 3), {"\"d\"", "no .jpg"}));
}

TEST(WebDataset, PassesOverLinksAndFoldersAndKeepsAnyName) {
  const TemporaryFolder folder;
  const std::string archive =
      tar_member("a.png", "", '1') + tar_member("b.png", "", '2') + tar_member("c.png", "", '5') +
      tar_member("pax", "14 path=\xE9.png\n", 'x') + tar_member("x", shade_png(7)) +
      tar_member("\xE9.cls", "3") + std::string(700, '\0');
  for (const std::string& bytes : {archive, gzipped(archive)}) {
    const auto dataset = open_training(write_file(folder / "x.tar", bytes));
    EXPECT_EQ(dataset->labels(), std::vector{3});
    EXPECT_EQ(shades_of(*dataset), std::vector{7});
  }
}

TEST(WebDataset, ShardsComeAsAFolderOrAPattern) {
  const TemporaryFolder folder;
  std::vector<int> shades;
  for (int shard = 0; shard < 70; ++shard) {
    const std::string bytes = shade_members("same", "0", shard) + tar_end;
    write_file(folder / fmt::format("train-{:03}.tar", shard), shard == 9 ? gzipped(bytes) : bytes);
    shades.push_back(shard);
  }
  write_file(folder / "previews/1.png", shade_png(0));
  write_file(folder / "val-0.tar.gz", gzipped(shade_members("v", "0", 99) + tar_end));
  EXPECT_EQ(shades_of(*open_training(folder.path())), shades);
  EXPECT_EQ(shades_of(*open_dataset(folder.path(), Split::validation)), std::vector{99});
  EXPECT_EQ(shades_of(*open_training(folder / "train-{008..010}.tar")), (std::vector{8, 9, 10}));
  EXPECT_TRUE(mentions(refusal_of(folder / "train-{000..070}.tar"), {"070.tar: No such file"}));
  EXPECT_TRUE(mentions(refusal_of(folder / "{0..99999999999}.tar"), {"the limit"}));
  EXPECT_EQ(expand_braces("{a,b}{9..10}{x}{"), (Names{"a9{x}{", "a10{x}{", "b9{x}{", "b10{x}{"}));
}

TEST(WebDataset, NamesWhatIsWrong) {
  const TemporaryFolder folder;
  const std::string good = shade_members("a", "0", 1);
  const std::pair<std::string, const char*> cases[] = {
      {shade_members("b", "cat", 0), "\"b.cls\" at byte 2560: holds \"cat\""},
      {shade_members("b", "-1", 0), "holds \"-1\""},
      {shade_members("b", "", 0), "holds \"\""},
      {shade_members("b", "99999999999", 0), "from 0 to 999999"},
      {tar_member("a.cls", "1"), "second label"},
      {tar_member("a.jpg", ""), "second image"},
      {std::string(512, 'x'), "byte 2048"},
      {tar_member("b.png", "", '0', "77777777777"), "claims 8589934591 bytes"},
      {tar_member("b.png", "", '0', "\x80" + std::string(11, '\xFF')), "over the limit"},
      {tar_member("b.png", "", '0', "twelve"), "not a number"},
      {tar_member("name", "", 'L', "7777777777"), "over the limit"},
      {tar_member("pax", "99 path=b\n", 'x'), "pax"},
  };
  for (const auto& [bytes, cause] : cases) {
    const std::string whole = (good + bytes).append(tar_end);
    EXPECT_TRUE(mentions(refusal_of(write_file(folder / "x.tar", whole)), {"x.tar", cause}));
    EXPECT_TRUE(
        mentions(refusal_of(write_file(folder / "x.tgz", gzipped(whole))), {"x.tgz", cause}));
  }
  for (std::size_t size = 512; size <= good.size(); size += 64) {
    EXPECT_TRUE(
        mentions(refusal_of(write_file(folder / "x.tar", good.substr(0, size))), {"truncated"}));
  }
  std::string zipped = gzipped(good + tar_end);
  for (std::size_t size = 10; size < zipped.size(); ++size) {
    EXPECT_TRUE(
        mentions(refusal_of(write_file(folder / "x.tgz", zipped.substr(0, size))), {"truncated"}))
        << size;
  }
  zipped[zipped.size() - 6] ^= 1;
  EXPECT_TRUE(mentions(refusal_of(write_file(folder / "x.tgz", zipped)), {"corrupt"}));
  EXPECT_TRUE(
      mentions(refusal_of(write_file(folder / "x.tar", std::string(600, 'x'))), {"not a tar"}));
  write_file(folder / "x.tar", tar_member("cat/1.png", shade_png(0)) + tar_end);
  EXPECT_TRUE(mentions(refusal_of(folder / "x.tar"), {"no WebDataset sample", "unpack it"}));
}

TEST(Cifar, ReadsBothKinds) {
  const TemporaryFolder folder;
  const std::string planes = wavy_picture({32, 32}).planes();
  write_file(folder / "10/data_batch_1.bin", "\x01" + std::string(3072, 5) + "\x00"s + planes);
  write_file(folder / "10/data_batch_2.bin", "\x02" + std::string(3072, 6));
  write_file(folder / "10/test_batch.bin", "\x01" + std::string(3072, 7));
  write_file(folder / "10/batches.meta.txt", "airplane\nautomobile\nbird\n\n");
  const auto ten = open_training(folder / "10");
  EXPECT_EQ(ten->labels(), (std::vector{1, 0, 2}));
  EXPECT_EQ(ten->class_names(), (Names{"airplane", "automobile", "bird"}));
  EXPECT_EQ(sample_of(*ten, 1), planes);
  EXPECT_EQ(sample_of(*ten, 2), std::string(3072, 6));
  EXPECT_EQ(shades_of(*open_dataset(folder / "10", Split::validation)), std::vector{7});

  write_file(folder / "100/train.bin", "\x13\x63" + planes);
  EXPECT_EQ(open_training(folder / "100")->labels(), std::vector{99});
  EXPECT_EQ(sample_of(*open_training(write_file(folder / "mine.bin", "\x13\x63" + planes)), 0),
            planes);

  const auto refusal = [&](const char* name, const std::string& bytes) {
    return refusal_of(write_file(folder / name, bytes));
  };
  EXPECT_TRUE(mentions(refusal("data_batch_1.bin", "\x01" + planes + "\x0A" + planes),
                       {"record 1 at byte 3073", "label 10"}));
  EXPECT_TRUE(mentions(refusal("data_batch_1.bin", "\x01" + planes + "\x01"),
                       {"record 1 at byte 3073", "truncated"}));
  EXPECT_TRUE(mentions(refusal("train.bin", planes), {"truncated, or not a CIFAR file"}));
}

TEST(ClassNames, AreReadInAnyEncoding) {
  const TemporaryFolder folder;
  const auto names = [&](const std::string& text) {
    return read_class_names(write_file(folder / "list", text));
  };
  for (const std::string& text :
       {"é, b\n€\n"s, "\xEF\xBB\xBFé, b\r\n€"s, "\xE9, b \r\r\n\x80\r\r\n"s, "é, b\r€\r\r"s,
        "\xFF\xFE\xE9\0,\0 \0b\0\n\0\xAC\x20"s, "\xFE\xFF\0\xE9\0,\0 \0b\0\n\x20\xAC"s}) {
    EXPECT_EQ(names(text), (Names{"é, b", "€"}));
  }
  EXPECT_EQ(names("\xFF\xFE\x3D\xD8\x08\xDC"), Names{"🐈"});
  EXPECT_TRUE(mentions(error_from<InputError>([&] { names("\xFF\xFE\x3D\xD8\x08\xDC\x3D\xD8"); }),
                       {"line 1 is not valid UTF-16LE"}));
  EXPECT_EQ(to_utf8("\xED\xA0\x80"), "í\u00A0€");
  EXPECT_TRUE(mentions(error_from<InputError>([&] { names("a\n\nb"); }), {"line 2 is empty"}));
  EXPECT_TRUE(mentions(error_from<InputError>([&] { names("\n"); }), {"names no class"}));
}

TEST(SharedData, TheWebDatasetSampleIsRead) {
  const auto dataset = open_training(from_build("ROUNDEL_TEST_SHARED_DATA") + "/webdataset");
  EXPECT_EQ(dataset->extent(), (nn::SampleShape{3, 28, 28}));
  EXPECT_EQ(shades_of(*dataset).size(), 90U);
}

TEST(SharedData, RecordsOfTextAreExplained) {
  EXPECT_TRUE(
      mentions(refusal_of(from_build("ROUNDEL_TEST_SHARED_DATA") + "/recordio/text-payloads.rec"),
               {"valid RecordIO file, but not of images", "10 records", "\"1\\n1\\n"}));
}

}  // namespace
}  // namespace roundel::testing
