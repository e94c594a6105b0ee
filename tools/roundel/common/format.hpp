// Formats numbers and tables for the terminal and for the report.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/formats/strings.hpp"

namespace roundel::tool {

/// Shows three significant digits, or a large number whole with commas. NaN gives a dash.
std::string format_number(double value);
/// Returns "1 rank" or "1,024 ranks".
std::string counted(double count, std::string_view noun);

using TextRows = std::vector<std::vector<std::string>>;

/// Aligns the cells in columns. `alignments` has a '<' or a '>' for each column.
std::string text_table(const TextRows& rows, std::string_view alignments,
                       std::string_view indent = "  ");

}  // namespace roundel::tool
