#include "data/labels/class_names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "data/formats/strings.hpp"
#include "roundel/train/dataset.hpp"

namespace roundel::data {
namespace {

std::string_view unwrapped(std::string_view text, std::initializer_list<std::string_view> pairs) {
  for (const std::string_view pair : pairs) {
    if (text.size() >= 2 && text.front() == pair[0] && text.back() == pair[1]) {
      return trimmed(text.substr(1, text.size() - 2));
    }
  }
  return text;
}

}  // namespace

std::optional<std::int64_t> whole_number(std::string_view text) {
  if (const auto plain = to_number<std::int64_t>(text)) return plain;
  // A mark for thousands is not allowed, so 1,000 is no whole number, and 1.000 is 1.
  std::string with_point(text);
  if (!text.ends_with(",000")) std::ranges::replace(with_point, ',', '.');
  const double value = to_number<double>(with_point).value_or(0.5);
  const bool is_whole = value == std::floor(value) && std::abs(value) < 1e15 &&
                        with_point.find('.') != std::string::npos;
  return is_whole ? std::optional(static_cast<std::int64_t>(value)) : std::nullopt;
}

NumberedClasses number_classes(const std::string& source, std::span<const std::string_view> texts) {
  std::unordered_map<std::string_view, std::int32_t> label_of;
  std::vector<std::string_view> distinct;
  for (const std::string_view text : texts) {
    if (label_of.emplace(text, 0).second) distinct.push_back(text);
  }
  const bool by_value =
      std::ranges::all_of(distinct, [](auto text) { return whole_number(text).has_value(); });
  std::map<std::pair<std::int64_t, std::string>, std::vector<std::string_view>> spellings;
  for (const std::string_view text : distinct) {
    spellings[{by_value ? whole_number(text).value_or(0) : 0, by_value ? "" : to_nfc(text)}]
        .push_back(text);
  }
  if (std::ssize(spellings) > max_classes) {
    throw InputError(source, fmt::format("has over {} classes, the limit", max_classes));
  }
  NumberedClasses classes;
  for (const auto& [key, alike] : spellings) {
    for (const std::string_view text : alike) {
      label_of[text] = static_cast<std::int32_t>(classes.names.size());
    }
    // Leading zeros stay, so that the name still matches a class folder.
    const bool has_only_digits = to_number<std::int64_t>(alike[0]).has_value();
    classes.names.push_back(!by_value         ? key.second
                            : has_only_digits ? std::string(alike[0])
                                              : std::to_string(key.first));
  }
  for (const std::string_view text : texts) classes.labels.push_back(label_of[text]);
  return classes;
}

std::vector<std::string_view> split_list(std::string_view list, char separator) {
  std::vector<std::string_view> items;
  list = unwrapped(list, {"[]", "{}"});
  // Python's quotes keep a name whole, even if it holds the separator.
  while (!(list = trimmed(list)).empty()) {
    const bool is_quoted = list[0] == '\'' || list[0] == '"';
    const std::size_t quote = is_quoted ? list.find(list[0], 1) : 0;
    const std::size_t end = list.find(separator, quote == std::string_view::npos ? 0 : quote);
    const std::string_view item = unwrapped(trimmed(list.substr(0, end)), {"''", "\"\""});
    if (!item.empty()) items.push_back(item);
    list.remove_prefix(end == std::string_view::npos ? list.size() : end + 1);
  }
  return items;
}

char list_separator(std::span<const std::string_view> lists) {
  for (const char separator : {'|', ';', ',', '\n'}) {
    const auto holds_it = [&](auto list) { return list.find(separator) != list.npos; };
    if (std::ranges::any_of(lists, holds_it)) return separator;
  }
  return ' ';
}

}  // namespace roundel::data
