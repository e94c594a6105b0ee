// The layout of a tab-separated table of dialogues: its cells, its heading and which columns count.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::data {

using Row = std::vector<std::string_view>;

/// The last of at most `most` fields takes the rest of the line.
Row split_fields(std::string_view line, std::string_view separator,
                 std::size_t most = std::string_view::npos);

bool has_cell(const Row& row, std::size_t column);

/// A spreadsheet wraps a cell in quotes, and doubles those inside it.
std::string unquoted(std::string_view cell);

struct QuotedRow {
  Row cells;
  std::string_view text;  ///< It may span lines.
};

/// Reads the row at the start of `text` if it has a tab or a line break inside a quoted cell. Plain
/// dialogue has quotes too, so this gives nothing unless the row has `width` cells, and nothing if
/// two of its lines have that many by themselves.
std::optional<QuotedRow> read_quoted_row(std::string_view text, std::size_t width);

/// The first rows that are not blank, which are enough to tell the table's layout.
std::vector<Row> first_rows(std::string_view text);

/// Which columns of a table are read.
struct Columns {
  std::size_t question = 0;
  std::size_t answer = 1;
  std::size_t heading_row = 0;  ///< Counts from 1. Rows above it are titles; 0 means no heading.
};

/// Goes by the headings, or else passes over leading columns of row numbers. `rows` is not empty.
/// Throws InputError for a table that has no tabs, or too few columns beside its row numbers.
Columns choose_columns(const std::string& path, const std::vector<Row>& rows);

/// Roundel 0.1.0 looked no further than this.
Columns first_two_columns(const Row& first_row);

}  // namespace roundel::data
