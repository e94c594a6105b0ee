// Whole numbers as people read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace roundel {

/// "1,024".
inline std::string grouped(std::int64_t number) {
  std::string text = std::to_string(number);
  const std::size_t sign = number < 0 ? 1 : 0;
  for (std::size_t end = text.size(); end > sign + 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

/// "1 rank", "1,024 ranks".
inline std::string counted(std::int64_t number, std::string_view noun) {
  return grouped(number).append(" ").append(noun).append(number == 1 ? "" : "s");
}

}  // namespace roundel
