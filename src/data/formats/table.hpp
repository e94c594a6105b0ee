// A table of text as a spreadsheet saves it, with commas, semicolons, tabs or bars between cells.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::data {

/// Holds the rows that are not empty. Rows and columns count from 0, and cells are trimmed.
class Table {
 public:
  static constexpr std::uint64_t max_bytes = std::uint64_t{1} << 30;
  /// Follows the words "row N" in a message about a row that has_open_quote().
  static constexpr const char* open_quote_fault =
      "has a quote that opens a cell but does not end it. Put the whole cell in quotes, and double "
      "the quotes inside it";

  /// `text` is UTF-8. Excel's first line `sep=;` is passed over.
  Table(std::string_view text, char separator,
        std::size_t max_rows = std::numeric_limits<std::size_t>::max());

  char separator() const { return separator_; }
  std::size_t rows() const { return rows_.size(); }
  /// Returns the width of the widest row, without the empty cells at its end.
  std::size_t columns() const { return columns_; }
  /// Returns how many cells the row was written with, empty ones included.
  std::size_t width(std::size_t row) const { return rows_[row].width; }
  /// Returns the width without the empty cells at the row's end.
  std::size_t filled_width(std::size_t row) const { return rows_[row].filled_width; }
  /// A cell beyond the row's end is empty.
  std::string_view cell(std::size_t row, std::size_t column) const;
  /// Returns the line of the file on which the row starts, from 1.
  std::int64_t line(std::size_t row) const { return rows_[row].line; }
  bool has_open_quote(std::size_t row) const { return rows_[row].has_open_quote; }

 private:
  struct Row {
    std::uint32_t first_cell;
    std::uint32_t width;
    std::uint32_t filled_width;
    std::uint32_t line;
    bool has_open_quote;
  };

  char separator_;
  std::size_t columns_ = 0;
  std::vector<Row> rows_;
  std::string text_;  ///< It packs all cells, since a string for each would take ten times more.
  std::vector<std::uint32_t> cell_starts_{0};
};

/// Says how well one separator cuts the first rows of a text.
struct SeparatorFit {
  char separator;
  std::size_t width;  ///< Most rows that have several cells have this many.
  double share;       ///< This share of the rows has that width.
};

/// Returns the best fit first. Of equal fits, a tab comes before a semicolon and that before a
/// comma, because cells are less likely to hold it. A line `sep=;` leaves only that separator.
std::vector<SeparatorFit> fit_separators(std::string_view text);

}  // namespace roundel::data
