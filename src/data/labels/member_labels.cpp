#include "data/labels/member_labels.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/formats/text_file.hpp"
#include "roundel/train/dataset.hpp"

namespace roundel::data {

std::optional<std::string> label_in_json(const std::string& bytes) {
  const nlohmann::json document = nlohmann::json::parse(bytes, nullptr, false);
  const nlohmann::json* label = &document;
  for (const char* name : {"label", "cls", "class", "class_id", "category", "target"}) {
    if (!document.contains(name)) continue;
    label = &document[name];
    break;
  }
  if (label->is_array() && label->size() == 1) label = &label->front();
  if (label->is_array()) return "[...]";
  if (label->is_string()) return label_in_text(label->get<std::string>());
  if (label->is_number() || label->is_boolean()) return label->dump();
  return std::nullopt;
}

std::optional<std::string> label_in_text(const std::string& bytes) {
  // The rest of a long caption is not needed to recognize it.
  const std::string text(trimmed(Decoder(std::nullopt).decode(bytes)).substr(0, 256));
  return text.empty() ? std::nullopt : std::optional(to_utf8(text));
}

NumberedClasses number_member_labels(const std::string& source,
                                     const std::vector<std::string>& texts) {
  std::vector<std::string_view> given(texts.begin(), texts.end());
  std::erase(given, "");
  NumberedClasses classes = number_classes(source, given);
  const auto refuse = [&](std::string_view text, const std::string& cause) {
    throw InputError(source, fmt::format("has a .json or .txt member with the label {}, but {}",
                                         quoted_excerpt(text), cause));
  };
  const bool are_numbers = std::ranges::all_of(
      classes.names, [](auto& name) { return to_number<double>(name).has_value(); });
  const bool are_many = 2 * classes.names.size() > given.size();
  for (const std::string& name : classes.names) {
    const std::int64_t number = whole_number(name).value_or(-1);
    if (are_numbers && (number < 0 || number >= max_classes)) {
      refuse(name, fmt::format("labels are names, or whole numbers from 0 to {}", max_classes - 1));
    }
    if (name.starts_with('[')) refuse(name, "a sample of a shard has only one class");
    if (are_many && std::ranges::count(name, ' ') >= 3) {
      refuse(name, "that looks like a caption, as few samples share one. Add a KEY.cls to each");
    }
  }
  std::vector<std::int32_t> labels(texts.size());
  for (std::size_t sample = 0, next = 0; sample < texts.size(); ++sample) {
    if (texts[sample].empty()) continue;
    labels[sample] = are_numbers
                         ? static_cast<std::int32_t>(whole_number(texts[sample]).value_or(0))
                         : classes.labels[next++];
  }
  return {are_numbers ? std::vector<std::string>() : std::move(classes.names), std::move(labels)};
}

}  // namespace roundel::data
