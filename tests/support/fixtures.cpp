#include "support/fixtures.hpp"

#include <zlib.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "data/formats/safetensors.hpp"
#include "nn/graph/random.hpp"

namespace roundel::testing {

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() / "roundel-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string write_file(const std::string& path, const std::string& bytes) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string gzipped(const std::string& bytes) {
  const TemporaryFolder folder;
  gzFile file = gzopen((folder / "file").c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  return read_file(folder / "file");
}

std::string idx_bytes(const std::vector<std::uint32_t>& shape, const std::string& values) {
  std::string bytes{0, 0, 8, static_cast<char>(shape.size())};
  for (const std::uint32_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

std::string safetensors_bytes(const std::string& header, const std::string& values) {
  return bytes_of<std::uint64_t>({header.size()}) + header + values;
}

std::string write_dataset(const std::string& path, const nn::SampleShape& extent,
                          const std::vector<std::int64_t>& labels) {
  const auto count = static_cast<std::int64_t>(labels.size());
  std::vector<float> inputs(count * extent.count());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    inputs[index] = 2 * nn::random_uniform(count, index) - 1;
  }
  data::write_safetensors(
      path,
      {{"labels", "I64", {count}},
       {"inputs", "F32", {count, extent.channels, extent.height, extent.width}}},
      bytes_of(labels) + bytes_of(inputs));
  return path;
}

}  // namespace roundel::testing
