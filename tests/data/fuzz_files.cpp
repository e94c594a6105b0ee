#include "data/fuzz_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "data/index/file_stamps.hpp"
#include "data/index/index_file.hpp"
#include "data/text/dialogues.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::testing {
namespace {

struct FuzzedFormat {
  const char* first_file;
  const char* second_file;
};
constexpr FuzzedFormat fuzzed_formats[] = {
    {"a.rec", nullptr},         {"b.rec", "b.idx"},
    {"c.rec", "c.classes"},     {"d.tar", nullptr},
    {"e.bin", nullptr},         {"train-images-idx3-ubyte", "train-labels-idx1-ubyte"},
    {"g.safetensors", nullptr}, {"h.csv", "h.png"},
    {"i.tsv", nullptr},         {"j", nullptr},
    {"k.index", nullptr},
};

/// A fuzzer cannot solve checksums, and would never get past them to a header's fields.
std::string with_tar_checksums(std::string_view archive) {
  std::string mended(archive);
  for (std::size_t at = 0; at + 512 <= mended.size(); at += 512) {
    if (mended.compare(at + 257, 5, "ustar") != 0) continue;
    mended.replace(at + 148, 8, 8, ' ');
    unsigned sum = 0;
    for (const char byte : mended.substr(at, 512)) sum += static_cast<unsigned char>(byte);
    mended.replace(at + 148, 6, fmt::format("{:06o}", sum));
  }
  return mended;
}

void read_samples(const data::Dataset& dataset) {
  std::vector<std::byte> sample(nn::sample_bytes(dataset.extent(), dataset.type()));
  for (std::int64_t index = 0; index < std::min<std::int64_t>(dataset.size(), 4); ++index) {
    try {
      dataset.read(index, sample.data());
      dataset.read_augmented(index, index, sample.data());
    } catch (const data::CorruptSample&) {
      continue;
    }
  }
}

void read_images(const data::Location& location, data::LabelKind labels) try {
  auto images = data::open_images(location, {.labels = labels});
  data::suggest_transform(*images, 5);
  try {
    const data::Bytes first = images->fetch(0);
    std::array<std::uint8_t, 3UL * 5 * 7> planes{};
    data::apply_eval_transform(*data::turned_upright(images->open(first)), {{5, 7}}, planes.data());
  } catch (const data::BadImage&) {
    // The other samples may be sound.
  }
  read_samples(*data::with_transform(std::move(images), {{5, 7}}));
} catch (const data::InputError&) {
  return;
}

/// The checksum comes last, since a fuzzer would never get past it.
void read_stored_index(const std::string& path) {
  const data::Index index(std::make_shared<const data::InputFile>(path));
  const data::SharedArray<char> names = index.array<char>("payload");
  for (const std::uint64_t start : index.array<std::uint64_t>("starts"))
    data::name_at(names, start);
  index.value<int>("value");
  data::FileStamps(index.text("stamps"), path).sample().bytes();
  index.verify();
}

}  // namespace

void read_as_data_files(std::string_view bytes, const std::string& folder) {
  if (bytes.empty()) return;
  const auto [first, second] =
      fuzzed_formats[static_cast<unsigned char>(bytes[0]) % std::size(fuzzed_formats)];
  bytes.remove_prefix(1);
  const std::size_t split =
      second != nullptr ? std::min(bytes.find("||"), bytes.size()) : bytes.size();
  const auto write = [&](const char* name, std::string_view contents) {
    std::filesystem::remove(folder + "/" + name);  // Truncating makes some file systems flush.
    std::ofstream(folder + "/" + name, std::ios::binary) << contents;
  };
  write(first, with_tar_checksums(bytes.substr(0, split)));
  if (second != nullptr) write(second, bytes.substr(std::min(split + 2, bytes.size())));
  try {
    if (std::string_view(first) == "i.tsv") {
      data::read_conversations(folder + "/" + first, 1000);
      data::expand_braces(std::string(bytes.substr(0, 24)));
      return;
    }
    if (std::string_view(first) == "k.index") return read_stored_index(folder + "/" + first);
    const bool is_idx = std::string_view(first).ends_with("ubyte");
    const data::Location location =
        data::locate(is_idx ? folder : folder + "/" + first, data::Split::training);
    if (!location.holds_images()) return read_samples(*data::open_arrays(location));
    read_images(location, data::LabelKind::one_class);
    if (location.format != data::Format::label_file) return;
    read_images(location, data::LabelKind::several_classes);
    read_images(location, data::LabelKind::numbers);
  } catch (const data::InputError&) {
    return;
  }
}

}  // namespace roundel::testing

#ifdef ROUNDEL_FUZZER
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  roundel::testing::read_as_data_files({bytes, size}, ".");
  return 0;
}
#endif
