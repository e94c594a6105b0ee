#include "data/formats/table.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "data/formats/csv_parser.hpp"
#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

/// Removes a first line such as `sep=;`, and returns the separator that it names.
std::optional<char> take_separator_line(std::string_view& text) {
  std::string_view rest = text;
  std::string_view line = take_line(rest);
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || lower_case(line.substr(0, 4)) != "sep=" ||
      line.find_first_not_of(",;\t \"", 5) != std::string_view::npos) {
    return std::nullopt;
  }
  text = rest;
  return line[4];
}

/// Pasted cells bring no-break and zero-width spaces, and joined files bring byte order marks.
std::string_view without_blanks(std::string_view cell) {
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    cell = trimmed(cell);
    for (const std::string_view blank : {"\u00A0", "\u200B", "\u3000", "\uFEFF"}) {
      if (cell.starts_with(blank)) cell.remove_prefix(blank.size());
      if (cell.ends_with(blank)) cell.remove_suffix(blank.size());
    }
  }
  return cell;
}

}  // namespace

Table::Table(std::string_view text, char separator, std::size_t max_rows) : separator_(separator) {
  const auto narrow = [](std::size_t count) { return static_cast<std::uint32_t>(count); };
  std::uint32_t line = take_separator_line(text) ? 2 : 1;
  while (!text.empty() && rows_.size() < max_rows) {
    CsvRow row = take_csv_row(text, separator);
    const std::size_t width = row.cells.size();
    while (!row.cells.empty() && without_blanks(row.cells.back()).empty()) row.cells.pop_back();
    if (!row.cells.empty()) {
      rows_.push_back({narrow(cell_starts_.size() - 1), narrow(width), narrow(row.cells.size()),
                       line, row.has_open_quote});
    }
    for (const std::string& cell : row.cells) {
      text_ += without_blanks(cell);
      cell_starts_.push_back(narrow(text_.size()));
    }
    columns_ = std::max(columns_, row.cells.size());
    line += row.lines;
  }
}

std::string_view Table::cell(std::size_t row, std::size_t column) const {
  if (column >= rows_[row].filled_width) return {};
  const std::size_t index = rows_[row].first_cell + column;
  return std::string_view(text_).substr(cell_starts_[index],
                                        cell_starts_[index + 1] - cell_starts_[index]);
}

std::vector<SeparatorFit> fit_separators(std::string_view text) {
  std::string_view rest = text;
  const std::optional<char> named = take_separator_line(rest);
  std::vector<SeparatorFit> fits;
  for (const char separator : named ? std::string(1, *named) : "\t;,|") {
    const Table start(text, separator, 200);
    std::map<std::size_t, double> shares;
    for (std::size_t row = 0; row < start.rows(); ++row) {
      if (start.width(row) > 1) shares[start.width(row)] += 1;
    }
    SeparatorFit& fit = fits.emplace_back(SeparatorFit{separator, 1, 0});
    for (const auto& [width, count] : shares) {
      const double share = count / static_cast<double>(start.rows());
      if (share > fit.share) fit = {separator, width, share};
    }
  }
  std::ranges::stable_sort(fits, std::greater(), &SeparatorFit::share);
  return fits;
}

}  // namespace roundel::data
