#include "train/checkpoint/tensor_names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "data/formats/strings.hpp"
#include "models/language/pretrained_weights.hpp"
#include "models/vision/resnet.hpp"

namespace roundel::train {
namespace {

std::string unchanged(const std::string& name) { return name; }

/// timm's VGG has other names for its dense layers.
std::string timm_vgg_name(const std::string& name) {
  constexpr std::array<std::pair<std::string_view, const char*>, 3> timm_names{
      {{"classifier.0.", "pre_logits.fc1."},
       {"classifier.3.", "pre_logits.fc2."},
       {"classifier.6.", "head.fc."}}};
  for (const auto& [ours, theirs] : timm_names) {
    if (name.starts_with(ours)) return theirs + name.substr(ours.size());
  }
  return name;
}

/// Transformers saves a model without a head as its backbone alone, which has no prefix.
std::string backbone_name(const std::string& name) {
  const bool has_prefix = name.starts_with("resnet.") || name.starts_with("vit.");
  return has_prefix ? name.substr(name.find('.') + 1) : name;
}

std::string resnet_backbone_name(const std::string& name) {
  return backbone_name(models::transformers_resnet_name(name));
}

/// Returns what comes before `first` in the file's names that end in it. The empty prefix is first.
std::vector<std::string> prefixes_of(const data::SafetensorsFile& file, const std::string& first) {
  std::vector<std::string> prefixes{""};
  for (const auto& entry : file.tensors()) {
    const std::string& name = entry.first;
    if (!name.ends_with("." + first)) continue;
    std::string prefix = name.substr(0, name.size() - first.size());
    // A wrapper covers much of the file. A small part of another model must not pass for this one.
    const auto covered = std::ranges::count_if(
        file.tensors(), [&](const auto& other) { return other.first.starts_with(prefix); });
    if (4 * covered > std::ssize(file.tensors())) prefixes.push_back(std::move(prefix));
  }
  return prefixes;
}

}  // namespace

TensorNames::TensorNames(const data::SafetensorsFile& file, const nn::Graph& graph)
    : rename_(unchanged) {
  const std::array<std::pair<Rename, const char*>, 5> namings{
      {{unchanged, nullptr},
       {timm_vgg_name, nullptr},
       {backbone_name, nullptr},
       {models::transformers_resnet_name, "Transformers"},
       {resnet_backbone_name, "Transformers"}}};
  const std::vector<nn::Parameter>& parameters = graph.parameters();
  if (parameters.empty()) return;
  TensorNames trial = *this;
  std::ptrdiff_t most = 0;
  for (const auto& [rename, library] : namings) {
    trial.rename_ = rename;
    trial.library_ = library;
    for (const std::string& prefix : prefixes_of(file, rename(parameters[0].name))) {
      trial.prefix_ = prefix;
      const auto found = std::ranges::count_if(
          parameters, [&](const auto& one) { return file.tensors().contains(trial.of(one)); });
      if (found == most && found == std::ssize(parameters) && rename == rename_) {
        throw data::InputError(
            file.path(),
            fmt::format("holds the model twice, under {} and {}. Save only one of them",
                        data::quoted_excerpt(prefix_), data::quoted_excerpt(prefix)));
      }
      if (found <= most) continue;
      most = found;
      *this = trial;
    }
  }
}

bool TensorNames::is_harmless_extra(const std::string& name) const {
  const std::string own =
      backbone_name(name.starts_with(prefix_) ? name.substr(prefix_.size()) : name);
  // Inception's auxiliary head and a ViT's pooler take no part in classifying.
  return own.ends_with(".num_batches_tracked") || own.starts_with("AuxLogits.") ||
         own.starts_with("pooler.dense.") || models::is_training_state(name);
}

std::vector<std::string> TensorNames::describe() const {
  std::vector<std::string> lines;
  if (!prefix_.empty()) {
    lines.push_back(fmt::format("its tensors' names begin with {}, which is dropped",
                                data::quoted_excerpt(prefix_)));
  }
  if (library_ != nullptr) {
    lines.push_back(fmt::format("its tensors have {}' names, which are translated", library_));
  }
  return lines;
}

}  // namespace roundel::train
