#include "data/labels/class_names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "data/formats/strings.hpp"
#include "roundel/train/dataset.hpp"

namespace roundel::data {
namespace {

std::string_view without_zero_fraction(std::string_view text) {
  const std::size_t mark = text.find_last_not_of('0');
  const bool has_one = mark != std::string_view::npos && mark + 1 < text.size() &&
                       (text[mark] == '.' || (text[mark] == ',' && !text.ends_with(",000")));
  return has_one ? text.substr(0, mark) : text;
}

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
  return to_number<std::int64_t>(without_zero_fraction(text));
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
    classes.names.emplace_back(by_value ? without_zero_fraction(alike[0]) : key.second);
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
