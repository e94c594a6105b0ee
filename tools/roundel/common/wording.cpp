#include "roundel/common/wording.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/counts.hpp"

namespace roundel::tool {

std::string figure(double value) {
  if (!std::isfinite(value)) return "-";
  const double size = std::abs(value);
  if (size < 999.5 || size >= 1e12) return fmt::format("{:.3g}", value);
  return roundel::grouped(std::llround(value));
}

std::string signed_figure(double value) { return (value > 0 ? "+" : "") + figure(value); }

std::string counted(double count, std::string_view noun) {
  return fmt::format("{} {}{}", figure(count), noun, count == 1 ? "" : "s");
}

std::string html_text(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    if (std::string_view("&<>\"'").find(letter) == std::string_view::npos) {
      safe += letter;
    } else {
      safe += fmt::format("&#{};", static_cast<int>(letter));
    }
  }
  return safe;
}

}  // namespace roundel::tool
