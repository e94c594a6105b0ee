// Parses one row of CSV with libcsv.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::data {

struct CsvRow {
  std::vector<std::string> cells;
  std::int64_t lines = 0;  ///< A quoted cell may hold line breaks, which become "\n".
  /// A quote opens a cell and does not end it. The row is then that one line, as one cell.
  bool has_open_quote = false;
};

/// Removes the first row from `text`. Throws InputError in a build without libcsv.
CsvRow take_csv_row(std::string_view& text, char separator);

}  // namespace roundel::data
