// Finds the bounds of characters in UTF-8.
#pragma once

#include <cstddef>
#include <string_view>

namespace roundel::data {

/// Returns where the character starts that has a byte at `offset`, which may be the text's size.
inline std::size_t character_start(std::string_view text, std::size_t offset) {
  while (offset > 0 && offset < text.size() && (text[offset] & 0xC0) == 0x80) --offset;
  return offset;
}

}  // namespace roundel::data
