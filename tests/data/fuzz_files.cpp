#include "data/fuzz_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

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
    {"g.safetensors", nullptr},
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
    const bool is_idx = std::string_view(first).ends_with("ubyte");
    const data::Location location =
        data::locate(is_idx ? folder : folder + "/" + first, data::Split::training);
    if (!location.holds_images()) return read_samples(*data::open_arrays(location));
    auto images = data::open_images(location);
    data::suggest_transform(*images, 5);
    read_samples(*data::with_transform(std::move(images), {{5, 7}}));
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
