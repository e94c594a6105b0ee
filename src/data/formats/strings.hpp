// String helpers: lines and numbers, UTF-8, and users' text made safe to print.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace roundel::data {

/// Removes the first line from `text`, and returns it without its line ending.
std::string_view take_line(std::string_view& text);
std::string_view trimmed(std::string_view text);
/// Lowers ASCII letters only, as suits file extensions and keywords.
std::string lower_case(std::string_view text);

/// Returns nothing unless the whole text is one number. An integer may be given a base.
template <class Number>
std::optional<Number> to_number(std::string_view text, auto... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

bool is_utf8(std::string_view bytes);
/// Puts U+FFFD in place of each byte that is not UTF-8.
std::string replace_invalid(std::string_view bytes);
/// Normalizes to NFC, so that names which look the same compare equal. Invalid UTF-8 is unchanged.
std::string to_nfc(std::string_view text);
/// Removes the first character from text that is not empty. An invalid byte gives U+FFFD.
char32_t take_character(std::string_view& text);
void append_utf8(std::string& text, char32_t code);

/// Returns one printable word that bash reads back as `text`. A plain name stays as it is.
std::string shell_quoted(std::string_view text);
/// Returns the start of something read from a file, in quotes and safe to print in a message.
std::string quoted_excerpt(std::string_view bytes);

}  // namespace roundel::data
