#include "data/formats/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <new>

namespace roundel::data {

std::string_view take_line(std::string_view& text) {
  const auto end = std::find_if(text.begin(), text.end(),
                                [](char letter) { return letter == '\n' || letter == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  // Two carriage returns come from writing "\r\n" to a file in text mode on Windows.
  for (const std::string_view ending : {"\r\r\n", "\r\n", "\r", "\n"}) {
    if (!text.starts_with(ending)) continue;
    text.remove_prefix(ending.size());
    break;
  }
  return line;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const bool is_ascii = static_cast<unsigned char>(bytes.front()) < 0x80;
    const std::size_t length = is_ascii ? 1 : first_character(bytes).length;
    if (length == 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

std::string replace_invalid(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) append_utf8(text, take_character(bytes));
  return text;
}

std::string to_nfc(std::string_view text) {
  utf8proc_uint8_t* composed = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &composed, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owned(composed, std::free);
  if (length == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return length < 0 ? std::string(text) : std::string(composed, composed + length);
}

char32_t take_character(std::string_view& text) {
  const auto [code, length] = first_character(text);
  text.remove_prefix(std::max<std::size_t>(length, 1));
  return length == 0 ? U'\uFFFD' : code;
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

std::string shell_quoted(std::string_view text) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!text.empty() && text.find_first_not_of(plain) == std::string_view::npos) {
    return std::string(text);
  }
  // Only bash's $'...' form can spell the characters that escape_controls() escapes.
  const bool needs_escapes = escape_controls(text) != text;
  std::string inside;
  for (const char byte : text) {
    if (byte == '\'') {
      inside += needs_escapes ? "\\'" : "'\\''";
    } else if (byte == '\\' && needs_escapes) {
      inside += "\\\\";
    } else {
      inside += byte;
    }
  }
  return (needs_escapes ? "$'" : "'") + escape_controls(inside) + "'";
}

std::string quoted_excerpt(std::string_view bytes) {
  constexpr std::size_t longest = 60;
  std::string_view rest = bytes;
  while (!rest.empty() && bytes.size() - rest.size() < longest) take_character(rest);
  bytes.remove_suffix(rest.size());
  return '"' + escape_controls(bytes) + (rest.empty() ? "\"" : "...\"");
}

}  // namespace roundel::data
