#include "roundel/common/format.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/counts.hpp"

namespace roundel::tool {

std::string format_number(double value) {
  if (!std::isfinite(value)) return "-";
  const double size = std::abs(value);
  if (size < 999.5 || size >= 1e12) return fmt::format("{:.3g}", value);
  return grouped(std::llround(value));
}

std::string counted(double count, std::string_view noun) {
  return fmt::format("{} {}{}", format_number(count), noun, count == 1 ? "" : "s");
}

std::string text_table(const TextRows& rows, std::string_view alignments, std::string_view indent) {
  std::vector<std::size_t> widths(alignments.size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      widths[column] = std::max(widths[column], escape_controls(row[column]).size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    text += indent;
    for (std::size_t column = 0; column < widths.size(); ++column) {
      const std::string cell = escape_controls(row[column]);
      text += alignments[column] == '<' ? fmt::format("{:<{}}  ", cell, widths[column])
                                        : fmt::format("{:>{}}  ", cell, widths[column]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace roundel::tool
