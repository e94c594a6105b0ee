#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/formats/safetensors.hpp"
#include "data/image_fixtures.hpp"
#include "data/loader/data_loader.hpp"
#include "data/loader/dataset.hpp"
#include "roundel/order.hpp"
#include "roundel/train/input_error.hpp"
#include "support/fixtures.hpp"

namespace roundel::testing {
namespace {

using namespace data;
using namespace std::string_literals;

std::string sample(const Dataset& dataset, std::int64_t index) {
  std::string bytes(sample_bytes(dataset.extent(), dataset.type()), '\0');
  dataset.read(index, reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

std::string error_of(const std::string& path) {
  try {
    open_dataset(path, Split::training);
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

void expect_refused(const std::string& path, const std::string& cause) {
  const std::string message = error_of(path);
  EXPECT_TRUE(message.starts_with(path) && message.find(cause) != std::string::npos)
      << "wanted: " << cause << "\ngot: " << message;
}

TEST(Idx, ReadsBothSpellingsGzippedOrNot) {
  const TemporaryFolder folder;
  write_file(folder / "train-images-idx3-ubyte.gz", gzipped(idx_bytes({2, 2, 3}, "abcdefghijkl")));
  write_file(folder / "train-labels.idx1-ubyte", idx_bytes({2}, "\x07\xff"));
  EXPECT_FALSE(has_validation_split(folder.path()));
  EXPECT_EQ(open_dataset(folder.path(), Split::validation)->size(), 2);
  write_file(folder / "t10k-images.idx3-ubyte", idx_bytes({1, 2, 3}, "mnopqr"));
  write_file(folder / "t10k-labels.idx1-ubyte.gz", gzipped(idx_bytes({1}, "\x01")));
  EXPECT_TRUE(has_validation_split(folder.path()));

  const auto training = open_dataset(folder.path(), Split::training);
  EXPECT_EQ(training->extent(), (nn::SampleShape{1, 2, 3}));
  EXPECT_EQ(training->labels(), (std::vector{7, 255}));
  EXPECT_EQ(sample(*training, 1), "ghijkl");
  EXPECT_EQ(sample(*open_dataset(folder.path(), Split::validation), 0), "mnopqr");
}

TEST(Idx, FindsEverySampleOfALargeFile) {
  const TemporaryFolder folder;
  std::string pixels;
  for (int index = 0; index < 250; ++index) pixels += std::string(9900, static_cast<char>(index));
  write_file(folder / "train-images-idx3-ubyte", idx_bytes({250, 99, 100}, pixels));
  write_file(folder / "train-labels-idx1-ubyte", idx_bytes({250}, std::string(250, 1)));
  const auto dataset = open_dataset(folder.path(), Split::training);
  for (int index = 0; index < 250; ++index) {
    ASSERT_TRUE(sample(*dataset, index) == std::string(9900, static_cast<char>(index))) << index;
  }
}

TEST(Idx, NamesWhatIsWrong) {
  const TemporaryFolder folder;
  expect_refused(folder.path(), "no data in a known format");
  const std::string good = idx_bytes({2, 2, 2}, "abcdefgh");
  const std::string images = write_file(folder / "train-images-idx3-ubyte", good);
  expect_refused(folder.path(), "has no train-labels-idx1-ubyte");
  expect_refused(images, "give the folder");
  write_file(folder / "train-labels-idx1-ubyte", idx_bytes({2, 1}, "ab"));
  expect_refused(folder.path(), "labels have one dimension");
  write_file(folder / "train-labels-idx1-ubyte", idx_bytes({2}, "ab"));

  std::string wrong_checksum = gzipped(good);
  wrong_checksum[wrong_checksum.size() - 6] ^= 1;
  const std::pair<std::string, std::string> cases[] = {
      {"<html>Not found</html>", "not an IDX file"},
      {"\0\0\x0d\x03"s, "type 0x0D"},
      {good + "i", "more data"},
      {wrong_checksum, "corrupt"},
      {idx_bytes({3, 1, 1}, "abc"), "has 2 labels"},
      {idx_bytes({2}, "ab"), "samples must be"},
      {idx_bytes({0, 2, 2}, ""), "no samples"},
      {idx_bytes({2, 0, 2}, ""), "are empty"},
      {idx_bytes({2, ~0U, ~0U}, ""), "the limit"},
      {idx_bytes({~0U, 28, 28}, ""), "truncated"},
      {gzipped(idx_bytes({~0U, 4096, 4096}, "")), "truncated"},
  };
  for (const auto& [bytes, cause] : cases) {
    write_file(images, bytes);
    expect_refused(folder.path(), cause);
  }
  for (const std::string& whole : {good, gzipped(good)}) {
    for (std::size_t size = 0; size < whole.size(); ++size) {
      write_file(images, whole.substr(0, size));
      expect_refused(folder.path(), "truncated");
    }
  }
}

std::string entry(const char* name, const char* type, const char* shape, const char* offsets) {
  return "\""s + name + R"(":{"dtype":")" + type + R"(","shape":)" + shape +
         ",\"data_offsets\":" + offsets + "}";
}

TEST(Safetensors, ReadsWhatItWrites) {
  const TemporaryFolder folder;
  const std::string path = folder / "file";
  write_safetensors(
      path,
      {{"double", "F64", {}},
       {"single", "F32", {2, 1}},
       {"none", "F32", {0, 4}},
       {"half", "F16", {5}},
       {"brain", "BF16", {2}}},
      bytes_of<double>({0.1}) + bytes_of<float>({1.5F, -2}) +
          bytes_of<std::uint16_t>({0x3C00, 0xC100, 1, 0x7BFF, 0xFC00, 0x3FC0, 0xC2F7}));
  const SafetensorsFile file(path);
  const auto values = [&](const char* name) {
    std::vector<float> floats(file.tensor(name).count);
    file.read_floats(file.tensor(name), 0, floats.size(), floats.data());
    return floats;
  };
  EXPECT_EQ(file.tensor("double").offset % 8, 0U);
  EXPECT_EQ(file.tensor("single").shape, (std::vector<std::int64_t>{2, 1}));
  EXPECT_EQ(values("double"), (std::vector{0.1F}));
  EXPECT_EQ(values("single"), (std::vector{1.5F, -2.0F}));
  EXPECT_EQ(values("half"), (std::vector{1.0F, -2.5F, 0x1p-24F, 65504.0F, -INFINITY}));
  EXPECT_EQ(values("brain"), (std::vector{1.5F, -123.5F}));
  EXPECT_TRUE(values("none").empty());
}

TEST(Safetensors, ServesSamplesAsTheyAre) {
  const TemporaryFolder folder;
  const std::string header = "{" + entry("inputs", "F32", "[2,2,1,1]", "[0,16]") + ",\r\n" +
                             entry("labels", "I32", "[2]", "[16,24]") + "} ";
  const std::string values = bytes_of<float>({1, 2, -300, 4}) + bytes_of<std::int32_t>({5, 0});
  const auto dataset =
      open_dataset(write_file(folder / "x", safetensors_bytes(header, values)), Split::training);
  EXPECT_EQ(dataset->extent(), (nn::SampleShape{2, 1, 1}));
  EXPECT_EQ(dataset->labels(), (std::vector{5, 0}));
  EXPECT_EQ(sample(*dataset, 1), bytes_of<float>({-300, 4}));
}

TEST(Safetensors, NamesWhatIsWrong) {
  const auto with = [](const std::string& entries, std::size_t bytes) {
    return safetensors_bytes("{" + entries + "}", std::string(bytes, '\0'));
  };
  const std::string inputs = entry("inputs", "F32", "[1,1]", "[0,4]");
  const std::string labels = entry("labels", "I64", "[1]", "[4,12]");
  const std::pair<std::string, std::string> cases[] = {
      {"", "empty"},
      {"PK\3\4 and the rest of a zip file", "zip archive"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {bytes_of<std::uint64_t>({~0ULL}) + "{}", "claims a header"},
      {with("\"a\":", 0), "not valid JSON"},
      {with("\"\xff\":1", 0), "not valid JSON"},
      {with("\"a\":1e999", 0), "not valid JSON"},
      {with("\"a\":" + std::string(100000, '['), 0), "nested too deeply"},
      {with(inputs + "," + inputs, 4), "twice"},
      {with("\"a\":7", 0), "has no dtype"},
      {with(R"("a":{"dtype":"F32"})", 0), "has no shape"},
      {with(entry("a", "F31", "[1]", "[0,4]"), 4), "unknown type"},
      {with(entry("a", "F32", "[-1]", "[0,4]"), 4), "other than a size"},
      {with(entry("a", "F32", "[1.5]", "[0,4]"), 4), "other than a size"},
      {with(entry("a", "F32", "[4294967296,4294967296]", "[0,0]"), 0), "impossible shape"},
      {with(entry("a", "F32", "[2]", "[0,4]"), 4), "disagree"},
      {with(entry("a", "F32", "[1]", "[4,8]"), 8), "gap"},
      {with(entry("a", "U8", "[999999999999]", "[0,999999999999]"), 4), "truncated"},
      {with(inputs + "," + entry("z", "F32", "[1]", "[2,6]"), 6), "overlaps"},
      {with(inputs, 5), "stray bytes"},
      {with(inputs, 4), "has no tensor \"labels\""},
      {with(entry("inputs", "I32", "[1,1]", "[0,4]") + "," + labels, 12), "must be F32"},
      {with(inputs + "," + entry("labels", "F32", "[1]", "[4,8]"), 8), "must be I64"},
      {with(inputs + "," + entry("labels", "I32", "[2]", "[4,12]"), 12), "must have the shape [1]"},
  };
  const TemporaryFolder folder;
  for (const auto& [bytes, cause] : cases) expect_refused(write_file(folder / "x", bytes), cause);
  expect_refused(write_dataset(folder / "x", {}, {}), "no samples");
  expect_refused(write_dataset(folder / "x", {}, {0, -1}), "sample 1 has the label -1");
  expect_refused(write_dataset(folder / "x", {}, {1LL << 40}), "has the label 1099511627776");
  expect_refused(folder / "absent", "No such file");
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  expect_refused(folder / "pipe", "not a regular file");
}

TEST(Safetensors, AnyCutIsRefusedAndAnyChangedByteIsReadOrRefused) {
  const TemporaryFolder folder;
  const std::string whole = read_file(write_dataset(folder / "x", {1, 2, 2}, {0, 1}));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    expect_refused(write_file(folder / "x", whole.substr(0, at)), "");
    for (const char byte : {'\0', '9', '"', '[', '\xff'}) {
      std::string changed = whole;
      changed[at] = byte;
      EXPECT_NO_THROW(error_of(write_file(folder / "x", changed))) << at;
    }
  }
}

TEST(Order, IsAPermutationOfSeedAndEpochAlone) {
  const auto order = [](std::uint64_t seed, std::int64_t epoch, std::int64_t filling = 0) {
    std::vector<std::int64_t> indices(100, filling);
    shuffle_epoch(indices, seed, epoch);
    return indices;
  };
  std::vector<std::int64_t> all(100);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(std::is_permutation(all.begin(), all.end(), order(1, 0).begin()));
  EXPECT_NE(order(1, 0), all);
  EXPECT_EQ(order(1, 2), order(1, 2, 9));
  EXPECT_NE(order(1, 2), order(1, 3));
  EXPECT_NE(order(1, 2), order(2, 1));
}

TEST(Order, RanksShareEachEpochWithoutGapOrOverlap) {
  const Batching batching{23, 10};
  ASSERT_EQ(batching.steps_per_epoch(), 3);
  for (const int ranks : {1, 3, 8, 11}) {
    std::int64_t next = 0;
    for (std::int64_t step = 3; step < 6; ++step) {
      EXPECT_EQ(batching.epoch_of(step), 1);
      for (int rank = 0; rank < ranks; ++rank) {
        const SampleRange share = batching.batch_of(step).part(rank, ranks);
        EXPECT_EQ(share.begin, next);
        EXPECT_LE(share.size, (10 + ranks - 1) / ranks);
        next += share.size;
      }
    }
    EXPECT_EQ(next, 23);
  }
}

TEST(Prefetcher, DeliversInOrderAndStopsEarly) {
  const auto dataset = make_synthetic({1, 3, 7}, 10, Split::training);
  Prefetcher prefetcher(*dataset, 2, 1000, [](std::int64_t number, auto& indices) {
    indices.assign(number % 3, number);
  });
  for (int number = 0; number < 200; ++number) {
    const Batch& batch = prefetcher.next();
    std::this_thread::yield();
    ASSERT_EQ(batch.labels, std::vector(number % 3, number % 10));
    std::string expected;
    for (int copy = 0; copy < number % 3; ++copy) expected += sample(*dataset, number);
    ASSERT_EQ(bytes_of(batch.samples), expected);
  }
  EXPECT_NE(sample(*dataset, 0), sample(*dataset, 10));
  EXPECT_NE(sample(*dataset, 0), sample(*make_synthetic({1, 3, 7}, 10, Split::validation), 0));
}

TEST(Prefetcher, PassesOnAnErrorAfterTheGoodBatches) {
  const TemporaryFolder folder;
  const std::string path = write_dataset(folder / "x", {4, 1, 1}, {0, 1});
  const auto dataset = open_dataset(path, Split::training);
  ASSERT_EQ(::truncate(path.c_str(), static_cast<off_t>(read_file(path).size()) - 1), 0);
  Prefetcher prefetcher(*dataset, 1, 2,
                        [](std::int64_t number, auto& indices) { indices.push_back(number); });
  EXPECT_EQ(prefetcher.next().labels, std::vector{0});
  EXPECT_THROW(prefetcher.next(), InputError);
}

}  // namespace
}  // namespace roundel::testing
