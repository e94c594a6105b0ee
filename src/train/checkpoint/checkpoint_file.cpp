#include "train/checkpoint/checkpoint_file.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

namespace roundel::train {
namespace {

using data::InputError;
using Json = nlohmann::ordered_json;

std::uint32_t checksum_of(std::string_view bytes, std::uint32_t so_far = 0) {
  return static_cast<std::uint32_t>(
      crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

Json read_record(const data::SafetensorsFile& file) {
  const auto record = file.metadata().find(record_key);
  const auto checksum = file.metadata().find(record_checksum_key);
  if (record == file.metadata().end() || checksum == file.metadata().end()) {
    throw InputError(file.path(), "its header holds no record of a run");
  }
  if (checksum->second != std::to_string(checksum_of(record->second))) {
    throw InputError(file.path(), "its header fails its checksum");
  }
  return Json::parse(record->second);
}

}  // namespace

std::string StateTensor::name_in(const nn::Graph& graph) const {
  constexpr std::array prefixes{"", "optimizer/first_moment/", "optimizer/second_moment/"};
  return prefixes.at(set) + graph.parameters()[parameter].name;
}

std::vector<StateTensor> state_tensors(const Settings& settings) {
  const std::vector<nn::Parameter>& parameters = settings.graph.parameters();
  std::vector<StateTensor> tensors;
  for (int set = 0; set <= (nn::is_adam(settings.optimizer.kind) ? 2 : 1); ++set) {
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      if (set == 0 ? parameters[index].is_saved : parameters[index].requires_grad)
        tensors.push_back({set, index});
    }
  }
  return tensors;
}

TensorLayout state_layout(const Settings& settings) {
  TensorLayout layout;
  for (const StateTensor& tensor : state_tensors(settings)) {
    layout.push_back({tensor.name_in(settings.graph), "F32",
                      settings.graph.parameters()[tensor.parameter].shape});
  }
  return layout;
}

bool all_finite(const TensorValues& values, std::size_t count) {
  int finite = 1;  // The loop has no early exit, so that the compiler can vectorise it.
  for (std::size_t tensor = 0; tensor < count; ++tensor) {
    values(tensor, [&](std::span<const float> piece) {
      int own = 1;
      for (const float value : piece) own &= static_cast<int>(std::isfinite(value));
      finite &= own;
    });
  }
  return finite != 0;
}

void write_checkpoint(const std::string& path, const RunState& state, const TensorLayout& layout,
                      const TensorValues& values, data::Metadata description) {
  Json record = {{"version", checkpoint_version}, {"written_by", ROUNDEL_VERSION}, {"run", state}};
  for (std::size_t index = 0; index < layout.size(); ++index) {
    std::uint32_t checksum = 0;
    values(index, [&](std::span<const float> piece) {
      checksum = checksum_of(data::bytes_of(piece), checksum);
    });
    const data::TensorToStore& tensor = layout[index];
    record["tensors"][tensor.name] = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"crc32", checksum}};
  }
  const std::string text = dump_record(record);
  description[record_key] = text;
  description[record_checksum_key] = std::to_string(checksum_of(text));
  const auto bytes = [&](const data::ByteSink& sink) { give_bytes(values, layout.size(), sink); };
  data::write_safetensors(path, layout, bytes, description);
}

CheckpointFile::CheckpointFile(const std::string& path) : file_(path) {
  try {
    const Json record = read_record(file_);
    if (const int version = record.at("version").get<int>(); version > checkpoint_version) {
      throw NewerFormat(path, fmt::format("has format version {}, but Roundel " ROUNDEL_VERSION
                                          " reads up to {}. Use the version that wrote it",
                                          version, checkpoint_version));
    }
    record.at("run").get_to(state_);
    for (const auto& item : record.at("tensors").items()) {
      const data::StoredTensor& tensor = file_.tensor(item.key());
      if (item.value().at("dtype") != tensor.type || item.value().at("shape") != tensor.shape) {
        throw InputError(path, "its header contradicts itself about " + item.key());
      }
      checksums_[item.key()] = item.value().at("crc32").get<std::uint32_t>();
    }
  } catch (const Json::exception& error) {
    throw InputError(path, fmt::format("its record of the run is malformed: {}", error.what()));
  }
}

void CheckpointFile::verify() const {
  std::string block(std::size_t{1} << 20, '\0');
  for (const auto& [name, expected] : checksums_) {
    const data::StoredTensor& tensor = file_.tensor(name);
    std::uint32_t checksum = 0;
    for (std::uint64_t done = 0; done < tensor.bytes; done += block.size()) {
      const std::size_t size = std::min<std::uint64_t>(block.size(), tensor.bytes - done);
      file_.read_bytes(tensor, done, size, block.data());
      checksum = checksum_of({block.data(), size}, checksum);
    }
    if (checksum != expected) throw InputError(path(), name + " fails its checksum");
  }
}

std::optional<Shape> CheckpointFile::shape_of(const std::string& name) const {
  if (!checksums_.contains(name)) return std::nullopt;
  return file_.tensor(name).shape;
}

void CheckpointFile::require(const TensorLayout& layout) const {
  for (const data::TensorToStore& wanted : layout) {
    const data::StoredTensor& tensor = file_.tensor(wanted.name);
    if (tensor.shape != wanted.shape) {
      throw InputError(path(),
                       fmt::format("{} has the shape {}, but the model needs {}", wanted.name,
                                   data::describe(tensor.shape), data::describe(wanted.shape)));
    }
  }
}

TensorValues CheckpointFile::values(const TensorLayout& layout) const {
  require(layout);
  return [this, layout](std::size_t index, const FloatSink& sink) {
    const std::size_t count = layout[index].bytes() / sizeof(float);
    std::vector<float> buffer(std::min(count, std::size_t{1} << 20));
    for (std::size_t first = 0; first < count; first += buffer.size()) {
      const std::span piece = std::span(buffer).first(std::min(buffer.size(), count - first));
      read(layout[index].name, first, piece);
      sink(piece);
    }
  };
}

std::vector<float> CheckpointFile::read(const TensorLayout& layout) const {
  require(layout);
  std::vector<float> values(count_values(layout));
  std::span<float> rest = values;
  for (const data::TensorToStore& wanted : layout) {
    const std::size_t count = wanted.bytes() / sizeof(float);
    read(wanted.name, 0, rest.first(count));
    rest = rest.subspan(count);
  }
  return values;
}

}  // namespace roundel::train
