#include "data/text/dialogue_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

#include "data/formats/text_file.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {
namespace {

using Headings = std::array<std::string_view, 5>;
constexpr Headings question_headings{"question", "prompt", "input", "source", "context"};
constexpr Headings answer_headings{"answer", "response", "reply", "output", "target"};

bool is_heading(std::string_view cell, std::string_view heading) {
  std::string name = lower_case(trimmed(unquoted(cell)));
  if (name.ends_with('s')) name.pop_back();
  return name == heading;
}

/// Where several columns have one of these headings, the earlier heading in the list wins.
std::optional<std::size_t> find_heading(std::span<const std::string_view> row,
                                        const Headings& headings) {
  for (const std::string_view heading : headings) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      if (is_heading(row[column], heading)) return column;
    }
  }
  return std::nullopt;
}

/// Whether a cell is like 17, 17.0 or Q17.
bool is_row_number(std::string_view cell) {
  const std::string text = lower_case(unquoted(cell));
  const std::size_t digits = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_-#");
  return digits != std::string::npos && text[digits] >= '0' && text[digits] <= '9' &&
         text.find_first_not_of("0123456789.", digits) == std::string::npos;
}

/// Names the cause for a table that has no tabs, instead of calling each of its lines corrupt.
void expect_tabs(const std::string& path, const std::vector<Row>& rows) {
  const auto tabbed = std::ranges::count_if(rows, [](const Row& row) { return row.size() > 1; });
  if (2 * tabbed >= std::ssize(rows)) return;
  const auto is_on_most_lines = [&](char separator) {
    return 10 * std::ranges::count_if(rows,
                                      [&](const Row& row) {
                                        return row[0].find(separator) != std::string_view::npos;
                                      }) >=
           7 * std::ssize(rows);
  };
  const char* found = rows[0][0].starts_with('{') || rows[0][0].starts_with('[') ? "JSON"
                      : is_on_most_lines(';') ? "CSV, separated by semicolons"
                      : is_on_most_lines('|') ? "a table separated by bars"
                      : is_on_most_lines(',') ? "CSV, separated by commas"
                                              : nullptr;
  if (found == nullptr) return;
  throw InputError(
      path, fmt::format("looks like {}, but dialogues need a question, a tab and an "
                        "answer on each line. Save it as tab-separated text. It starts with {}",
                        found, quoted_excerpt(rows[0][0])));
}

/// Returns where the cell that starts at `start` ends. Only a cell that is wholly in quotes may
/// hold tabs and line breaks.
std::size_t end_of_cell(std::string_view text, std::size_t start) {
  constexpr std::string_view ends = "\t\r\n";
  if (text.substr(start).starts_with('"')) {
    std::size_t quote = text.find('"', start + 1);
    while (quote != std::string_view::npos && text.substr(quote).starts_with("\"\"")) {
      quote = text.find('"', quote + 2);
    }
    if (quote != std::string_view::npos &&
        (quote + 1 == text.size() || ends.find(text[quote + 1]) != std::string_view::npos)) {
      return quote + 1;
    }
  }
  return std::min(text.find_first_of(ends, start), text.size());
}

}  // namespace

Row split_fields(std::string_view line, std::string_view separator, std::size_t most) {
  Row found;
  while (true) {
    const std::size_t end = found.size() + 1 < most ? line.find(separator) : std::string_view::npos;
    found.push_back(trimmed(line.substr(0, end)));
    if (end == std::string_view::npos) return found;
    line.remove_prefix(end + separator.size());
  }
}

bool has_cell(const Row& row, std::size_t column) {
  return column < row.size() && !row[column].empty();
}

std::string unquoted(std::string_view cell) {
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return std::string(cell);
  std::string text;
  for (std::size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"' && (++at + 1 == cell.size() || cell[at] != '"')) return std::string(cell);
    text += cell[at];
  }
  return text;
}

std::optional<QuotedRow> read_quoted_row(std::string_view text, std::size_t width) {
  QuotedRow row;
  bool holds_separator = false;
  for (std::size_t start = 0;; start = row.text.size() + 1) {
    row.text = text.substr(0, end_of_cell(text, start));
    const std::string_view cell = row.text.substr(start);
    holds_separator = holds_separator || cell.find_first_of("\t\r\n") != std::string_view::npos;
    row.cells.push_back(trimmed(cell));
    if (!text.substr(row.text.size()).starts_with('\t')) break;
  }
  if (!holds_separator || row.cells.size() < width) return std::nullopt;
  if (row.text.find_first_of("\r\n") == std::string_view::npos) return row;
  // One quote that opens a speech and another far below must not swallow the pairs between them.
  std::size_t whole_lines = 0;
  for (std::string_view rest = row.text; !rest.empty();) {
    whole_lines += split_fields(take_line(rest), "\t").size() >= width ? 1 : 0;
  }
  return whole_lines <= 1 ? std::optional(row) : std::nullopt;
}

std::vector<Row> first_rows(std::string_view text) {
  std::vector<Row> rows;
  while (!text.empty() && rows.size() < 1000) {
    const std::string_view line = take_line(text);
    if (!trimmed(line).empty()) rows.push_back(split_fields(line, "\t"));
  }
  return rows;
}

Columns first_two_columns(const Row& first_row) {
  const auto is_among = [&](std::size_t column, const Headings& headings) {
    return column < first_row.size() && find_heading({&first_row[column], 1}, headings);
  };
  for (const std::size_t column : {0, 1}) {
    if (!is_among(column, question_headings) && !is_among(column, answer_headings)) return {};
  }
  return is_among(0, answer_headings) ? Columns{1, 0, 1} : Columns{0, 1, 1};
}

Columns choose_columns(const std::string& path, const std::vector<Row>& rows) {
  expect_tabs(path, rows);
  const Columns first_two = first_two_columns(rows[0]);
  if (first_two.heading_row > 0) {
    const std::span both = std::span(rows[0]).first(2);
    if (find_heading(both, question_headings) && find_heading(both, answer_headings))
      return first_two;
  }
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const auto question = find_heading(rows[index], question_headings);
    const auto answer = find_heading(rows[index], answer_headings);
    if (question && answer) return {*question, *answer, index + 1};
    if (has_cell(rows[index], 1)) break;  // Only a title may stand above the heading.
  }
  if (first_two.heading_row > 0 || rows.size() < 2) return first_two;
  const auto holds_mostly = [&](const auto& test) {
    return 10 * std::count_if(rows.begin() + 1, rows.end(), test) >= 9 * (std::ssize(rows) - 1);
  };
  std::size_t first = 0;
  while (
      holds_mostly([&](const Row& row) { return first < row.size() && is_row_number(row[first]); }))
    ++first;
  if (first == 0) return {};
  if (!holds_mostly([&](const Row& row) { return has_cell(row, first + 1); })) {
    if (!is_heading(rows[0][0], "id") && !is_heading(rows[0][0], "")) return {};
    throw InputError(path,
                     "has row numbers in its first column, but no two columns of text after them "
                     "for the question and the answer");
  }
  return {first, first + 1, is_row_number(rows[0][0]) ? 0U : 1U};
}

}  // namespace roundel::data
