#include "train/checkpoint/model_description.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"
#include "data/text/vocabulary.hpp"
#include "data/vision/class_names.hpp"

namespace roundel::train {
namespace {

using Style = data::Framing::Style;

constexpr const char* model_key = "roundel.model";
constexpr const char* classes_key = "roundel.classes";
constexpr const char* input_key = "roundel.input";
constexpr const char* samples_key = "roundel.samples";
constexpr const char* framing_key = "roundel.framing";
constexpr const char* class_names_key = "roundel.class_names";
constexpr const char* hidden_size_key = "roundel.hidden_size";

/// Names of up to this size fit in a header that can be read back, even if JSON's escapes double
/// them.
constexpr std::size_t max_class_name_bytes = 6 << 20;

template <class Kind>
struct Spelling {
  Kind kind;
  std::string_view name;
};
constexpr Spelling<nn::SampleType> sample_spellings[] = {{nn::SampleType::pixel, "pixel"},
                                                         {nn::SampleType::float32, "float32"},
                                                         {nn::SampleType::photo, "photo"},
                                                         {nn::SampleType::token, "token"}};
constexpr Spelling<Style> style_spellings[] = {{Style::photograph, "photograph"},
                                               {Style::thumbnail, "thumbnail"}};

std::string spelling_of(const auto& spellings, auto kind) {
  return std::string(
      std::ranges::find(spellings, kind, [](const auto& one) { return one.kind; })->name);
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

  template <class Kind, std::size_t Count>
  std::optional<Kind> choice(const char* key, const Spelling<Kind> (&spellings)[Count]) const {
    if (text(key).empty()) return std::nullopt;
    for (const Spelling<Kind>& spelling : spellings) {
      if (spelling.name == text(key)) return spelling.kind;
    }
    refuse(key);
  }

  int size(const char* key, int max_value) const {
    if (text(key).empty()) return 0;
    const int value = data::to_number<int>(text(key)).value_or(0);
    if (value < 1 || value > max_value) refuse(key);
    return value;
  }

  std::optional<nn::Extent> extent(const char* key) const {
    if (text(key).empty()) return std::nullopt;
    const std::optional<nn::Extent> value = parse_extent(text(key));
    if (!value) refuse(key);
    return data::sample_extent(path_, {1, value->channels, value->height, value->width});
  }

 private:
  [[noreturn]] void refuse(const char* key) const {
    throw data::InputError(path_,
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
  if (description.classes > 0) metadata[classes_key] = std::to_string(description.classes);
  if (description.input) metadata[input_key] = describe(*description.input);
  if (description.type) metadata[samples_key] = spelling_of(sample_spellings, *description.type);
  if (description.style) metadata[framing_key] = spelling_of(style_spellings, *description.style);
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
  ModelDescription description{.classes = reader.size(classes_key, data::most_classes),
                               .name = std::string(reader.text(model_key)),
                               .input = reader.extent(input_key),
                               .type = reader.choice(samples_key, sample_spellings),
                               .style = reader.choice(framing_key, style_spellings),
                               .hidden_size = reader.size(hidden_size_key, max_hidden_size),
                               .vocabulary = data::vocabulary_text(metadata)};
  for (std::string_view rest = reader.text(class_names_key); !rest.empty();) {
    description.class_names.emplace_back(data::take_line(rest));
  }
  return description;
}

std::optional<nn::Extent> parse_extent(std::string_view text) {
  std::array<int, 3> sizes{};
  for (int& size : sizes) {
    text.remove_prefix(std::from_chars(text.begin(), text.end(), size).ptr - text.begin());
    if (text.starts_with('x')) text.remove_prefix(1);
    if (size < 1) return std::nullopt;
  }
  if (!text.empty()) return std::nullopt;
  return nn::Extent{sizes[0], sizes[1], sizes[2]};
}

}  // namespace roundel::train
