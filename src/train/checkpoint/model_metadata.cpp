// Writes and reads what a file of weights says about its model. weights_file.hpp declares these.
#include <fmt/core.h>

#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"
#include "data/text/tokenizer.hpp"
#include "data/vision/image_set.hpp"
#include "models/language/pretrained_weights.hpp"
#include "train/checkpoint/weights_file.hpp"

namespace roundel::train {
namespace {

using data::InputError;
using Style = data::Transform::Style;

constexpr const char* model_key = "roundel.model";
constexpr const char* task_key = "roundel.task";
constexpr const char* classes_key = "roundel.classes";
constexpr const char* input_key = "roundel.input";
constexpr const char* samples_key = "roundel.samples";
constexpr const char* transform_key = "roundel.framing";
constexpr const char* class_names_key = "roundel.class_names";
constexpr const char* hidden_size_key = "roundel.hidden_size";
constexpr const char* loss_key = "roundel.loss";
constexpr const char* preprocessing_key = "roundel.preprocessing";

/// This much fits in a header that can be read back, even if JSON's escapes double it.
constexpr std::size_t max_class_name_bytes = 6 << 20;

// These are the spellings in a file's metadata.
const std::map<nn::SampleType, std::string> sample_names{{nn::SampleType::pixel, "pixel"},
                                                         {nn::SampleType::float32, "float32"},
                                                         {nn::SampleType::photo, "photo"},
                                                         {nn::SampleType::token, "token"}};
const std::map<Style, std::string> style_names{{Style::photograph, "photograph"},
                                               {Style::thumbnail, "thumbnail"}};
const std::map<nn::Loss, std::string> loss_names{{nn::Loss::bce, "bce"}, {nn::Loss::mse, "mse"}};
const std::map<data::Rounding, std::string> rounding_names{
    {data::Rounding::torchvision, "torchvision"},
    {data::Rounding::timm, "timm"},
    {data::Rounding::transformers, "transformers"}};
const std::map<data::Interpolation, std::string> interpolation_names{
    {data::Interpolation::bilinear, "bilinear"}, {data::Interpolation::bicubic, "bicubic"}};

std::string preprocessing_text(const data::Preprocessing& how) {
  return nlohmann::ordered_json{{"crop_pct", how.crop_share},
                                {"stretches", how.stretches},
                                {"rounding", rounding_names.at(how.rounding)},
                                {"interpolation", interpolation_names.at(how.interpolation)},
                                {"mean", how.normalization.mean},
                                {"std", how.normalization.deviation},
                                {"upright", how.upright}}
      .dump();
}

/// Each method gives zero or nothing for a key that is absent, and refuses a malformed value.
class DescriptionReader {
 public:
  DescriptionReader(const data::Metadata& metadata, const std::string& path)
      : metadata_(metadata), path_(path) {}

  std::string_view text(const char* key) const {
    const auto found = metadata_.find(key);
    return found == metadata_.end() ? std::string_view() : found->second;
  }

  template <class Kind>
  std::optional<Kind> choice(const char* key, const std::map<Kind, std::string>& names) const {
    if (text(key).empty()) return std::nullopt;
    return named(key, text(key), names);
  }

  std::optional<data::Preprocessing> preprocessing(const char* key) const {
    if (text(key).empty()) return std::nullopt;
    try {
      const auto json = nlohmann::ordered_json::parse(text(key));
      data::Preprocessing how{
          json.at("crop_pct").get<double>(), json.at("stretches").get<bool>(),
          named(key, json.at("rounding").get<std::string>(), rounding_names),
          named(key, json.at("interpolation").get<std::string>(), interpolation_names)};
      json.at("mean").get_to(how.normalization.mean);
      json.at("std").get_to(how.normalization.deviation);
      json.at("upright").get_to(how.upright);
      if (how.crop_share >= 0.01 && how.crop_share <= 1) return how;
    } catch (const nlohmann::json::exception&) {
      refuse(key);
    }
    refuse(key);
  }

  int size(const char* key, int max_value) const {
    if (text(key).empty()) return 0;
    const int value = data::to_number<int>(text(key)).value_or(0);
    if (value < 1 || value > max_value) refuse(key);
    return value;
  }

  std::optional<nn::SampleShape> shape(const char* key) const {
    if (text(key).empty()) return std::nullopt;
    const std::optional<nn::SampleShape> value = parse_shape(text(key));
    if (!value) refuse(key);
    return data::sample_shape(path_, {1, value->channels, value->height, value->width});
  }

 private:
  template <class Kind>
  Kind named(const char* key, std::string_view word,
             const std::map<Kind, std::string>& names) const {
    for (const auto& [kind, name] : names) {
      if (name == word) return kind;
    }
    refuse(key);
  }

  [[noreturn]] void refuse(const char* key) const {
    throw InputError(path_,
                     fmt::format("its metadata has {} for {}, which this version cannot read",
                                 data::quoted_excerpt(text(key)), key));
  }

  const data::Metadata& metadata_;
  const std::string& path_;
};

}  // namespace

data::Metadata to_metadata(const ModelDescription& description) {
  data::Metadata metadata;
  if (!description.name.empty()) metadata[model_key] = description.name;
  if (!description.task.empty()) metadata[task_key] = description.task;
  if (!description.identity.empty()) metadata[models::identity_key] = description.identity;
  if (description.classes > 0) metadata[classes_key] = std::to_string(description.classes);
  if (description.input) metadata[input_key] = describe(*description.input);
  if (description.type) metadata[samples_key] = sample_names.at(*description.type);
  if (description.style) metadata[transform_key] = style_names.at(*description.style);
  if (description.loss) metadata[loss_key] = loss_names.at(*description.loss);
  if (description.preprocessing)
    metadata[preprocessing_key] = preprocessing_text(*description.preprocessing);
  // A program's own data set may have names that are not UTF-8, which JSON cannot hold.
  std::string names = data::to_utf8(data::class_list_text(description.class_names));
  if (!names.empty() && names.size() <= max_class_name_bytes) {
    metadata[class_names_key] = std::move(names);
  }
  if (description.hidden_size > 0) {
    metadata[hidden_size_key] = std::to_string(description.hidden_size);
  }
  metadata.merge(data::vocabulary_metadata(description.vocabulary));
  return metadata;
}

ModelDescription read_description(const data::Metadata& metadata, const std::string& path) {
  const DescriptionReader reader(metadata, path);
  ModelDescription description{.classes = reader.size(classes_key, data::max_classes),
                               .name = std::string(reader.text(model_key)),
                               .input = reader.shape(input_key),
                               .type = reader.choice(samples_key, sample_names),
                               .style = reader.choice(transform_key, style_names),
                               .hidden_size = reader.size(hidden_size_key, max_hidden_size),
                               .vocabulary = data::vocabulary_text(metadata),
                               .task = std::string(reader.text(task_key)),
                               .preprocessing = reader.preprocessing(preprocessing_key),
                               .loss = reader.choice(loss_key, loss_names)};
  for (std::string_view rest = reader.text(class_names_key); !rest.empty();) {
    description.class_names.emplace_back(data::take_line(rest));
  }
  return description;
}

std::optional<nn::SampleShape> parse_shape(std::string_view text) {
  std::array<int, 3> sizes{};
  for (int& size : sizes) {
    text.remove_prefix(std::from_chars(text.begin(), text.end(), size).ptr - text.begin());
    if (text.starts_with('x')) text.remove_prefix(1);
    if (size < 1) return std::nullopt;
  }
  if (!text.empty()) return std::nullopt;
  return nn::SampleShape{sizes[0], sizes[1], sizes[2]};
}

}  // namespace roundel::train
