#include "data/jinja/python_text.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "data/formats/strings.hpp"

namespace roundel::data::jinja {
namespace {

bool is_space(char32_t code) {
  constexpr std::u32string_view others = U"\x85\xa0\x1680\x2028\x2029\x202f\x205f\x3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ') ||
         (code >= 0x2000 && code <= 0x200a) || (code > 0x7f && others.find(code) < others.size());
}

auto is_stripped(const std::string* characters) {
  std::set<char32_t> codes;
  if (characters != nullptr) {
    for (std::string_view rest = *characters; !rest.empty();) codes.insert(take_character(rest));
  }
  return [=](char32_t code) { return characters ? codes.contains(code) : is_space(code); };
}

}  // namespace

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::int64_t count_characters(std::string_view text) {
  std::int64_t count = 0;
  for (; !text.empty(); ++count) take_character(text);
  return count;
}

std::string_view take_characters(std::string_view& text, std::int64_t count) {
  const std::string_view all = text;
  for (; count > 0 && !text.empty(); --count) take_character(text);
  return all.substr(0, all.size() - text.size());
}

std::size_t find_text(std::string_view text, std::string_view part) {
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

std::string_view strip_left(std::string_view text, const std::string* characters) {
  const auto stripped = is_stripped(characters);
  for (std::string_view rest = text; !rest.empty() && stripped(take_character(rest));) text = rest;
  return text;
}

std::string_view strip_right(std::string_view text, const std::string* characters) {
  const auto stripped = is_stripped(characters);
  while (!text.empty()) {
    std::size_t start = text.size() - 1;
    while (start > 0 && (text[start] & 0xc0) == 0x80) --start;
    std::string_view last = text.substr(start);
    if (!stripped(take_character(last)) || !last.empty()) break;
    text = text.substr(0, start);
  }
  return text;
}

}  // namespace roundel::data::jinja
