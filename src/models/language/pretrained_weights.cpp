#include "models/language/pretrained_weights.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>

#include "models/language/transformer.hpp"

namespace roundel::models {
namespace {

/// A file that was saved without the output layer lacks the prefix of the model's body.
std::string short_name(std::string_view name) {
  for (const std::string_view prefix :
       {peft_prefix, std::string_view("transformer."), std::string_view("model.")}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return std::string(name);
}

/// Older versions of Transformers saved the causal mask and the rotary frequencies.
bool is_derived_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

}  // namespace

PretrainedWeights::PretrainedWeights(const LanguageModel& model, const nn::Graph& graph)
    : parameters_(graph.parameters()) {
  if (model.weight_files.empty()) throw data::InputError(model.name, "has no trained weights");
  std::map<std::string, Source> stored;
  for (const std::string& path : model.weight_files) {
    const data::SafetensorsFile& file = files_.emplace_back(path);
    for (const auto& [name, tensor] : file.tensors()) {
      if (is_derived_buffer(name) || is_training_state(name)) continue;
      if (!stored.emplace(short_name(name), Source{&file, &tensor}).second) {
        throw data::InputError(path, fmt::format("holds {:.200} a second time", name));
      }
    }
  }
  // The embedding comes first. Tied weights may be stored under either name, or under both.
  Source tied_head;
  if (const auto head = stored.find("lm_head.weight");
      model.config.ties_embeddings && head != stored.end()) {
    if (!stored.emplace(short_name(parameters_.front().name), head->second).second)
      tied_head = head->second;
    stored.erase(head);
  }
  for (const nn::Parameter& parameter : parameters_) {
    Source& source = sources_.emplace_back();
    if (parameter.name.find(".lora_") != std::string::npos) continue;
    const auto found = stored.extract(short_name(parameter.name));
    if (found.empty()) {
      throw data::InputError(model.folder, "its weights lack " + short_name(parameter.name) +
                                               ", which config.json calls for");
    }
    source = found.mapped();
    check_tensor(*source.file, *source.tensor, parameter.shape);
  }
  if (!stored.empty()) {
    const Source& extra = stored.begin()->second;
    throw data::InputError(
        extra.file->path(),
        fmt::format("holds {:.200}, which the model of config.json does not have",
                    extra.tensor->name));
  }
  if (tied_head.file != nullptr) check_tied(tied_head);
  if (!model.adapter_folder.empty()) {
    data::Metadata metadata = data::SafetensorsFile(model.adapter_file).metadata();
    if (metadata.contains(identity_key) &&
        !metadata[identity_key].ends_with(weights_identity(model.weight_files))) {
      throw data::InputError(model.adapter_file,
                             fmt::format("was trained on other weights than those in {}. Name its "
                                         "own base in base_model_name_or_path of {}",
                                         model.folder, adapter_config_file));
    }
    adapter_.emplace(model.adapter_folder, model.adapter_file, graph, model.config.is_gpt2);
  }
}

void PretrainedWeights::check_tied(const Source& head) const {
  check_tensor(*head.file, *head.tensor, parameters_.front().shape);
  read_pieces(0, [&](std::size_t first, std::span<const float> embedding) {
    std::vector<float> values(embedding.size());
    read_finite(*head.file, *head.tensor, first, values);
    if (std::ranges::equal(values, embedding)) return;
    throw data::InputError(head.file->path(),
                           "lm_head.weight differs from the embedding, but config.json ties them. "
                           "Set tie_word_embeddings to false");
  });
}

void PretrainedWeights::read(std::size_t parameter, std::size_t first,
                             std::span<float> target) const {
  read_finite(*sources_[parameter].file, *sources_[parameter].tensor, first, target);
  if (adapter_) adapter_->merge_into(parameters_[parameter], first, target);
}

void PretrainedWeights::read_pieces(
    std::size_t parameter,
    const std::function<void(std::size_t, std::span<const float>)>& use) const {
  const std::size_t count = parameters_[parameter].count();
  std::vector<float> buffer(std::min(count, std::size_t{1} << 20));
  for (std::size_t first = 0; first < count; first += buffer.size()) {
    const std::span piece = std::span(buffer).first(std::min(buffer.size(), count - first));
    read(parameter, first, piece);
    use(first, piece);
  }
}

std::string weights_identity(const std::vector<std::string>& files) {
  uLong checksum = 0;
  std::array<Bytef, 1024> start{};
  for (const std::string& path : files) {
    const data::SafetensorsFile file(path);
    for (const auto& entry : file.tensors()) {
      const std::size_t bytes = std::min<std::uint64_t>(start.size(), entry.second.bytes);
      file.read_bytes(entry.second, 0, bytes, start.data());
      checksum = crc32_z(checksum, start.data(), bytes);
    }
  }
  return fmt::format("weights {:08x}", checksum);
}

bool is_training_state(const std::string& name) {
  return name.starts_with("optimizer/") || name.starts_with("ranks/");
}

void check_tensor(const data::SafetensorsFile& file, const data::StoredTensor& tensor,
                  const std::vector<std::int64_t>& shape) {
  if (tensor.shape == shape) return;
  throw data::InputError(
      file.path(), fmt::format("{} has the shape {}, but the model's settings call for {}",
                               tensor.name, data::describe(tensor.shape), data::describe(shape)));
}

}  // namespace roundel::models
