// Writes and reads one checkpoint: a safetensors file whose metadata holds the run's state, a
// format version and checksums. Some of its tensors may lie in parts, which other ranks write.
// docs/checkpoints.md describes the format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/formats/tensor_parts.hpp"
#include "roundel/train/input_error.hpp"
#include "train/checkpoint/run_state.hpp"
#include "train/checkpoint/tensor_values.hpp"
#include "train/config/settings.hpp"

namespace roundel::train {

/// Raise the version when an older program would resume wrongly from a new file, and add a fixture
/// to tests/train/checkpoint/fixtures. Every earlier version must still open. Version 2 added
/// parts, and a checkpoint without them is still written as version 1.
constexpr int checkpoint_version = 2;
/// These two entries of the metadata, and the record's "version", are the same in every version.
inline constexpr const char* record_key = "roundel.checkpoint";
inline constexpr const char* record_checksum_key = "roundel.checkpoint.crc32";

/// A parameter's weights, which are set 0, or its first or second moment.
struct StateTensor {
  int set;
  std::size_t parameter;

  std::string name_in(const nn::Graph& graph) const;
};

/// The saved weights, followed by the optimizer's moments. A frozen parameter has none of those.
std::vector<StateTensor> state_tensors(const Settings& settings);
TensorLayout state_layout(const Settings& settings);

/// Has all ranks write their parts into the folder, and returns the index of those.
using PartsWriter = std::function<data::PartsIndex(const std::string& folder)>;

/// No loss has been computed since the last update, so a run may have diverged unnoticed. Such
/// weights must not displace good checkpoints.
class NotFinite : public std::runtime_error {
 public:
  NotFinite() : std::runtime_error("it holds NaN or infinite values") {}
};

/// Ten digits, which no other job is likely to choose.
std::string random_token();

/// The file appears whole or not at all. `description` is a model file's metadata, which lets
/// the checkpoint serve as a model. The tensors in `parts` are not asked of `values`. Throws
/// std::system_error or NotFinite.
void write_checkpoint(const std::string& path, const RunState& state, const TensorLayout& layout,
                      const TensorValues& values, data::Metadata description,
                      const data::PartsIndex& parts = {});

/// The file is sound, but a later version of this program wrote it.
class NewerFormat : public data::InputError {
 public:
  using InputError::InputError;
};

/// Failures are InputErrors, or SystemErrors if the file could not be read.
class CheckpointFile {
 public:
  /// Reads and checks the header only.
  explicit CheckpointFile(const std::string& path);

  const std::string& path() const { return file_.path(); }
  const RunState& state() const { return state_; }
  const data::Metadata& metadata() const { return file_.metadata(); }
  /// The name of the folder of its parts, or an empty string.
  std::string parts_folder() const;
  const data::TensorParts* parts() const { return file_.parts(); }
  /// Checks every tensor and part against its checksum, but for the parts that are marked `sound`.
  void verify(const std::vector<std::uint8_t>& sound = {}) const;
  /// Returns nothing if the file has no such tensor.
  std::optional<Shape> shape_of(const std::string& name) const;
  /// Returns the values of those tensors, end to end.
  std::vector<float> read(const TensorLayout& layout) const;
  /// Throws unless the file has those tensors.
  void require(const TensorLayout& layout) const;
  void read(const std::string& name, std::size_t first, std::span<float> target) const {
    file_.read_floats(file_.tensor(name), first, target.size(), target.data());
  }
  /// Reads them as they are asked for. This file must outlive the result.
  TensorValues values(const TensorLayout& layout) const;

 private:
  data::SafetensorsFile file_;
  RunState state_;
  std::map<std::string, std::uint32_t> checksums_;
};

}  // namespace roundel::train
