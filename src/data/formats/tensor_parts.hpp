// Tensors of a safetensors file whose values lie in other files, its parts, so that each rank can
// write its own shards. docs/checkpoints.md describes the format.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "data/formats/safetensors.hpp"

namespace roundel::data {

/// The entry of the main file's metadata that holds the PartsIndex.
inline constexpr const char* parts_key = "roundel.parts";
/// Each part is a safetensors file with one flat fp32 tensor of this name.
inline constexpr const char* part_tensor = "values";

/// A tensor lies in a flat block, which is cut into equal shards, one for each part.
struct PartedTensor {
  std::vector<std::int64_t> shape;
  bool channels_last = false;  ///< The second of its four dimensions is stored last.
  std::uint64_t offset = 0;    ///< Where it begins in its block.
  std::uint64_t shard = 0;     ///< How many of the block's values each part has.
  std::uint64_t start = 0;     ///< Where those begin in each part.
};

struct PartsIndex {
  std::string folder;  ///< The name of the parts' folder, which is beside the main file.
  std::vector<std::uint32_t> checksums;  ///< The CRC-32 of each part's values.
  std::map<std::string, PartedTensor> tensors;

  std::string to_text() const;
};

std::string part_path(const std::string& folder, std::size_t part);

/// Opens the parts as they are needed. Failures are as those of a SafetensorsFile, and a missing
/// part counts as damage. Any thread may read.
class TensorParts {
 public:
  /// `text` is the index in the file at `path`.
  TensorParts(std::string path, const std::string& text);

  const PartsIndex& index() const { return index_; }
  std::size_t size() const { return index_.checksums.size(); }
  /// Reads from element `first` on, in PyTorch's layout.
  void read(const std::string& name, std::uint64_t first, std::span<float> target) const;
  /// Checks one part against its checksum.
  void verify(std::size_t part) const;

 private:
  std::shared_ptr<const SafetensorsFile> open(std::size_t part) const;
  void read_as_stored(const PartedTensor& tensor, std::uint64_t first,
                      std::span<float> target) const;

  std::string path_;
  PartsIndex index_;
  std::string folder_;
  mutable std::mutex mutex_;
  mutable std::map<std::size_t, std::shared_ptr<const SafetensorsFile>> open_parts_;
};

}  // namespace roundel::data
