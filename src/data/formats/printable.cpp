#include "data/formats/printable.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>

namespace roundel::data {
namespace {

bool disturbs_a_terminal(utf8proc_int32_t code) {
  const utf8proc_property_t& property = *utf8proc_get_property(code);
  switch (property.bidi_class) {
    case UTF8PROC_BIDI_CLASS_LRE:
    case UTF8PROC_BIDI_CLASS_RLE:
    case UTF8PROC_BIDI_CLASS_LRO:
    case UTF8PROC_BIDI_CLASS_RLO:
    case UTF8PROC_BIDI_CLASS_PDF:
    case UTF8PROC_BIDI_CLASS_LRI:
    case UTF8PROC_BIDI_CLASS_RLI:
    case UTF8PROC_BIDI_CLASS_FSI:
    case UTF8PROC_BIDI_CLASS_PDI:
      return true;
    default:
      return property.category == UTF8PROC_CATEGORY_CC ||
             property.category == UTF8PROC_CATEGORY_ZL || property.category == UTF8PROC_CATEGORY_ZP;
  }
}

std::string escaped_byte(char byte) {
  if (byte == '\n') return "\\n";
  if (byte == '\t') return "\\t";
  return fmt::format("\\x{:02X}", static_cast<unsigned char>(byte));
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    const std::string_view character = text.substr(0, std::max<utf8proc_ssize_t>(length, 1));
    if (length > 0 && !disturbs_a_terminal(code)) {
      shown += character;
    } else {
      for (const char byte : character) shown += escaped_byte(byte);
    }
    text.remove_prefix(character.size());
  }
  return shown;
}

std::string shell_quoted(std::string_view text) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!text.empty() && text.find_first_not_of(plain) == std::string_view::npos) {
    return std::string(text);
  }
  // Only bash's $'...' form can spell the characters that printable() escapes.
  const bool needs_escapes = printable(text) != text;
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
  return (needs_escapes ? "$'" : "'") + printable(inside) + "'";
}

}  // namespace roundel::data
