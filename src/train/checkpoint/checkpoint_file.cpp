#include "train/checkpoint/checkpoint_file.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace roundel::train {
namespace {

using data::InputError;
using Json = nlohmann::ordered_json;

std::uint32_t checksum_of(std::string_view bytes, std::uint32_t so_far = 0) {
  return static_cast<std::uint32_t>(
      crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

void append_parameters(TensorLayout& layout, const nn::Graph& graph, const std::string& prefix) {
  for (const nn::Parameter& parameter : graph.parameters()) {
    layout.push_back({prefix + parameter.name, "F32", parameter.shape});
  }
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

TensorLayout weights_layout(const nn::Graph& graph) {
  TensorLayout layout;
  append_parameters(layout, graph, "");
  return layout;
}

TensorLayout state_layout(const Settings& settings) {
  TensorLayout layout = weights_layout(settings.graph);
  append_parameters(layout, settings.graph, "optimizer/first_moment/");
  if (nn::is_adam(settings.optimizer.kind)) {
    append_parameters(layout, settings.graph, "optimizer/second_moment/");
  }
  return layout;
}

std::size_t count_values(const TensorLayout& layout) {
  std::size_t bytes = 0;
  for (const data::TensorToStore& tensor : layout) bytes += tensor.bytes();
  return bytes / sizeof(float);
}

void write_checkpoint(const std::string& path, const RunState& state, const TensorLayout& layout,
                      std::span<const float> values, data::Metadata description) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  Json record = {{"version", checkpoint_version}, {"written_by", ROUNDEL_VERSION}, {"run", state}};
  std::size_t offset = 0;
  for (const data::TensorToStore& tensor : layout) {
    record["tensors"][tensor.name] = {{"dtype", tensor.type},
                                      {"shape", tensor.shape},
                                      {"crc32", checksum_of(bytes.substr(offset, tensor.bytes()))}};
    offset += tensor.bytes();
  }
  const std::string text = dump_record(record);
  description[record_key] = text;
  description[record_checksum_key] = std::to_string(checksum_of(text));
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

std::vector<float> CheckpointFile::read(const TensorLayout& layout) const {
  std::vector<float> values(count_values(layout));
  float* target = values.data();
  for (const data::TensorToStore& wanted : layout) {
    const data::StoredTensor& tensor = file_.tensor(wanted.name);
    if (tensor.shape != wanted.shape) {
      throw InputError(path(),
                       fmt::format("{} has the shape {}, but the model needs {}", wanted.name,
                                   data::describe(tensor.shape), data::describe(wanted.shape)));
    }
    file_.read_floats(tensor, 0, tensor.count, target);
    target += tensor.count;
  }
  return values;
}

}  // namespace roundel::train
