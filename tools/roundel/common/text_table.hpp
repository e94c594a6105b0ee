// Rows of cells in aligned columns, for a terminal.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "roundel/common/wording.hpp"

namespace roundel::tool {

using TextRows = std::vector<std::vector<std::string>>;

/// `alignments` has a '<' or a '>' for each column.
inline std::string text_table(const TextRows& rows, std::string_view alignments) {
  std::vector<std::size_t> widths(alignments.size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      widths[column] = std::max(widths[column], printable(row[column]).size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      const std::string cell = printable(row[column]);
      text += alignments[column] == '<' ? fmt::format("  {:<{}}", cell, widths[column])
                                        : fmt::format("  {:>{}}", cell, widths[column]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace roundel::tool
