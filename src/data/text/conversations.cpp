// Parses the files of conversations: Cornell's, and tables as spreadsheets export them.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>

#include "data/formats/files.hpp"
#include "data/formats/table.hpp"
#include "data/text/dialogues.hpp"

namespace roundel::data {
namespace {

constexpr std::uint64_t max_dialogue_bytes = std::uint64_t{1} << 30;
constexpr const char* cornell_lines = "movie_lines.txt";
constexpr const char* cornell_conversations = "movie_conversations.txt";
constexpr std::string_view cornell_separator = "+++$+++";

using Row = std::vector<std::string_view>;

/// The last of at most `max_fields` fields takes the rest of the line.
Row split_fields(std::string_view line, std::string_view separator,
                 std::size_t max_fields = std::string_view::npos) {
  Row found;
  while (true) {
    const std::size_t end =
        found.size() + 1 < max_fields ? line.find(separator) : std::string_view::npos;
    found.push_back(trimmed(line.substr(0, end)));
    if (end == std::string_view::npos) return found;
    line.remove_prefix(end + separator.size());
  }
}

bool has_cell(const Row& row, std::size_t column) {
  return column < row.size() && !row[column].empty();
}

/// Removes the quotes that a spreadsheet puts around a cell, and undoubles those inside it.
std::string unquoted(std::string_view cell) {
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return std::string(cell);
  std::string text;
  for (std::size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"' && (++at + 1 == cell.size() || cell[at] != '"')) return std::string(cell);
    text += cell[at];
  }
  return text;
}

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

/// Recognizes cells such as 17, 17.0 and Q17.
bool is_row_number(std::string_view cell) {
  const std::string text = lower_case(unquoted(cell));
  const std::size_t digits = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_-#");
  return digits != std::string::npos && text[digits] >= '0' && text[digits] <= '9' &&
         text.find_first_not_of("0123456789.", digits) == std::string::npos;
}

/// Returns how the cells are separated if that is not by tabs. Roundel 0.1.0 refused such files.
/// Throws InputError for JSON, instead of calling each of its lines corrupt.
std::optional<SeparatorFit> csv_layout(const std::string& path, std::string_view text,
                                       const std::vector<Row>& rows) {
  const auto tabbed = std::ranges::count_if(rows, [](const Row& row) { return row.size() > 1; });
  if (2 * tabbed >= std::ssize(rows)) return std::nullopt;
  const std::string_view start = rows[0][0];
  if (!has_extension(path, ".csv") && (start.starts_with('{') || start.starts_with('['))) {
    throw InputError(path, fmt::format("looks like JSON, but dialogues need a column of questions "
                                       "and one of answers. Save it as CSV. It starts with {}",
                                       quoted_excerpt(start)));
  }
  const SeparatorFit fit = fit_separators(text)[0];
  // Prose has commas too, but not as many on every line.
  if (fit.share < (has_extension(path, ".csv") ? 0.25 : 0.7)) return std::nullopt;
  return fit;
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

struct QuotedRow {
  Row cells;
  std::string_view text;  ///< The text may span lines.
};

/// Reads the row at the start of `text` if it has a tab or a line break inside a quoted cell. Plain
/// dialogue has quotes too, so this gives nothing unless the row has `width` cells, and nothing if
/// two of its lines have that many by themselves.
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

/// Returns the first rows that are not blank, which are enough to tell the table's layout.
std::vector<Row> first_rows(std::string_view text) {
  std::vector<Row> rows;
  while (!text.empty() && rows.size() < 1000) {
    const std::string_view line = take_line(text);
    if (!trimmed(line).empty()) rows.push_back(split_fields(line, "\t"));
  }
  return rows;
}

struct Columns {
  std::size_t question = 0;
  std::size_t answer = 1;
  std::size_t heading_row = 0;  ///< Counts from 1. Rows above it are titles; 0 means no heading.
};

/// Chooses as Roundel 0.1.0 did, which looked only at the first two cells.
Columns first_two_columns(const Row& first_row) {
  const auto is_among = [&](std::size_t column, const Headings& headings) {
    return column < first_row.size() && find_heading({&first_row[column], 1}, headings);
  };
  for (const std::size_t column : {0, 1}) {
    if (!is_among(column, question_headings) && !is_among(column, answer_headings)) return {};
  }
  return is_among(0, answer_headings) ? Columns{1, 0, 1} : Columns{0, 1, 1};
}

/// Goes by the headings, or else passes over leading columns of row numbers. `rows` is not empty.
/// Throws InputError for a table that has too few columns beside its row numbers.
Columns choose_columns(const std::string& path, const std::vector<Row>& rows) {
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

/// Goes through a file's lines that are not blank, and keeps count of the corrupt ones.
class LineReader {
 public:
  LineReader(const std::string& path, const ReadOptions& options, std::vector<std::string>& notes)
      : path_(path),
        notes_(notes),
        file_(read_user_text(path, max_dialogue_bytes, options, notes)),
        rest_(file_.text) {
    if (const std::size_t zero = file_.text.find('\0'); zero != std::string::npos) {
      throw InputError(
          path, fmt::format("is not text: line {} holds a zero byte. seq2seq reads a folder of "
                            "Cornell Movie-Dialogs files, or a file with a question and an "
                            "answer in each row. For UTF-16 without a byte order mark, pass "
                            "--encoding utf-16le or utf-16be",
                            1 + std::ranges::count(text().substr(0, zero), '\n')));
    }
  }

  /// Lines that do not decode count as corrupt, and are passed over.
  bool next() {
    while (!rest_.empty()) {
      line_ = take_line(rest_);
      ++number_;
      if (trimmed(line_).empty()) continue;
      ++read_;
      if (file_.is_valid || is_utf8(line_)) return true;
      skip(file_.describe_invalid(line_));
    }
    return false;
  }
  std::string_view text() const { return file_.text; }
  std::string_view line() const { return line_; }
  /// Counts from 1, and leaves out blank lines.
  std::size_t row() const { return read_; }

  /// Also takes the lines that follow if a quoted cell runs on into them.
  Row take_cells(std::size_t width) {
    const std::string_view onwards = text().substr(line_.data() - text().data());
    const auto row =
        line_.find('"') != std::string_view::npos ? read_quoted_row(onwards, width) : std::nullopt;
    if (!row || !is_utf8(row->text)) return split_fields(line_, "\t");
    for (; rest_.data() < row->text.data() + row->text.size(); ++number_) take_line(rest_);
    return row->cells;
  }

  /// Counts a row that the caller has read from text() itself.
  void count_row(std::int64_t line) {
    number_ = line;
    ++read_;
  }
  const UserText& file() const { return file_; }

  void skip(const std::string& cause) {
    constexpr std::size_t max_named = 20;
    if (++corrupt_ <= max_named) faults_.push_back(fmt::format("line {} {}", number_, cause));
  }

  void finish() const {
    if (corrupt_ == 0) return;
    if (100 * corrupt_ > read_) {
      throw InputError(path_, fmt::format("{} of {} lines are corrupt, which is more than 1%: {}",
                                          corrupt_, read_, faults_.front()));
    }
    for (const std::string& fault : faults_)
      notes_.push_back(fmt::format("{}: {}, so it is skipped", path_, fault));
    notes_.push_back(fmt::format("{}: skipped {} of {} lines", path_, corrupt_, read_));
  }

 private:
  std::string path_;
  std::vector<std::string>& notes_;
  UserText file_;
  std::string_view rest_;
  std::string_view line_;
  std::size_t number_ = 0;
  std::size_t read_ = 0;
  std::size_t corrupt_ = 0;
  std::vector<std::string> faults_;
};

/// Returns the ids in a list such as ['L1', 'L2'].
std::vector<std::string_view> listed_ids(std::string_view list) {
  constexpr std::string_view between = "[]'\", ";
  std::vector<std::string_view> ids;
  while (list.find_first_not_of(between) != std::string_view::npos) {
    list.remove_prefix(list.find_first_not_of(between));
    ids.push_back(list.substr(0, list.find_first_of(between)));
    list.remove_prefix(ids.back().size());
  }
  return ids;
}

Conversations read_cornell(const fs::path& folder, std::size_t limit, const ReadOptions& options) {
  Conversations result{folder, {}, {}};
  LineReader lines(folder / cornell_lines, options, result.notes);
  std::unordered_map<std::string_view, std::string_view> texts;
  while (lines.next()) {
    if (const auto fields = split_fields(lines.line(), cornell_separator, 5); fields.size() < 5) {
      lines.skip(fmt::format("has {} of its 5 fields", fields.size()));
    } else if (!texts.emplace(fields.front(), fields.back()).second) {
      lines.skip("repeats the id " + quoted_excerpt(fields.front()));
    }
  }
  lines.finish();

  LineReader lists(folder / cornell_conversations, options, result.notes);
  while (result.all.size() < limit && lists.next()) {
    const auto fields = split_fields(lists.line(), cornell_separator, 4);
    if (fields.size() < 4 || !fields.back().starts_with('[') || !fields.back().ends_with(']')) {
      lists.skip("does not end in a list of lines as its 4th field");
      continue;
    }
    const auto ids = listed_ids(fields.back());
    const auto missing = std::ranges::find_if(ids, [&](auto id) { return !texts.contains(id); });
    if (missing != ids.end()) {
      lists.skip(fmt::format("lists {}, which {} lacks", quoted_excerpt(*missing), cornell_lines));
      continue;
    }
    Conversation& conversation = result.all.emplace_back();
    for (const std::string_view id : ids) conversation.emplace_back(texts.at(id));
  }
  lists.finish();
  return result;
}

/// Collects the pairs of a table's rows, and notes what it passed over.
class PairCollector {
 public:
  PairCollector(Conversations& result, const Columns& columns)
      : result_(result), columns_(columns) {}

  std::size_t width() const { return std::max(columns_.question, columns_.answer) + 1; }
  std::string describe_columns() const {
    return fmt::format("the questions are in column {} and the answers in column {}",
                       columns_.question + 1, columns_.answer + 1);
  }

  void note_heading(std::string_view line) {
    note(fmt::format("{} is taken for a heading: {}", quoted_excerpt(line), describe_columns()));
  }

  void add(std::string question, std::string answer, bool has_more_cells) {
    wider_ += has_more_cells ? 1 : 0;
    result_.all.push_back({std::move(question), std::move(answer)});
  }
  void count_incomplete() { ++incomplete_; }

  void finish() {
    if (incomplete_ > 0) {
      note(fmt::format("left out {} lines with an empty question or answer", incomplete_));
    }
    if (columns_.heading_row == 0 && columns_.question > 0) {
      note("its lines start with row numbers or empty cells, so " + describe_columns());
    } else if (wider_ > 0 && width() == 2) {
      note(fmt::format("{} lines have more than two columns; the first two are read", wider_));
    }
  }

 private:
  void note(const std::string& remark) { result_.notes.push_back(result_.source + ": " + remark); }

  Conversations& result_;
  Columns columns_;
  std::int64_t wider_ = 0;
  std::int64_t incomplete_ = 0;
};

/// Tab-separated lines are cut here and not by the CSV library, because plain dialogue has quotes
/// that belong to the text.
void read_tabbed_pairs(LineReader& lines, const std::vector<Row>& rows, std::size_t limit,
                       const ReadOptions& options, Conversations& result) {
  Columns columns = choose_columns(result.source, rows);
  const Columns earlier = first_two_columns(rows[0]);
  if (options.resumes_version_1) columns.heading_row = earlier.heading_row;
  PairCollector pairs(result, columns);
  if (columns.question != earlier.question || columns.answer != earlier.answer) {
    options.refuse_if_version_1(
        result.source, "took other columns, but " + pairs.describe_columns() + ". Start a new run");
  }
  const std::size_t width = pairs.width();
  while (result.all.size() < limit && lines.next()) {
    if (lines.row() < columns.heading_row) continue;
    const Row cells =
        options.resumes_version_1 ? split_fields(lines.line(), "\t") : lines.take_cells(width);
    if (lines.row() == columns.heading_row) {
      pairs.note_heading(lines.line());
    } else if (cells.size() < width) {
      lines.skip((width == 2 ? "is not a question, a tab and an answer: "
                             : fmt::format("has {} of its {} columns: ", cells.size(), width)) +
                 quoted_excerpt(lines.line()));
    } else if (cells[columns.question].empty() || cells[columns.answer].empty()) {
      pairs.count_incomplete();
    } else {
      pairs.add(unquoted(cells[columns.question]), unquoted(cells[columns.answer]),
                has_cell(cells, width));
    }
  }
  lines.finish();
  pairs.finish();
}

/// Chooses as for tabs, but passes over empty columns and a title of several cells.
Columns choose_csv_columns(const std::string& path, const Table& table) {
  std::vector<Row> rows(std::min<std::size_t>(table.rows(), 1000));
  std::vector<std::size_t> used;
  for (std::size_t column = 0; column < std::min<std::size_t>(table.columns(), 1000); ++column) {
    bool is_used = false;
    for (std::size_t row = 0; row < rows.size(); ++row) is_used |= !table.cell(row, column).empty();
    if (!is_used) continue;
    used.push_back(column);
    for (std::size_t row = 0; row < rows.size(); ++row)
      rows[row].push_back(table.cell(row, column));
  }
  if (used.size() < 2) throw InputError(path, "has only one column, so it has no answers");
  Columns columns;
  for (std::size_t row = std::min<std::size_t>(rows.size(), 10); row-- > 0;) {
    const auto question = find_heading(rows[row], question_headings);
    const auto answer = find_heading(rows[row], answer_headings);
    if (question && answer) columns = {*question, *answer, row + 1};
  }
  if (columns.heading_row == 0) columns = choose_columns(path, rows);
  return {used[columns.question], used[columns.answer], columns.heading_row};
}

void read_csv_pairs(LineReader& lines, const SeparatorFit& layout, std::size_t limit,
                    Conversations& result) {
  const Table table(lines.text(), layout.separator);
  const Columns columns = choose_csv_columns(result.source, table);
  PairCollector pairs(result, columns);
  const auto text_of = [&](std::size_t row) {
    std::string text(table.cell(row, 0));
    for (std::size_t column = 1; column < table.filled_width(row); ++column) {
      text.append(1, layout.separator).append(table.cell(row, column));
    }
    return text;
  };
  const std::size_t first = columns.heading_row;
  const std::size_t width = first > 0 ? table.width(first - 1) : layout.width;
  const std::string heading = first > 0 ? text_of(first - 1) : "";
  if (first > 0) pairs.note_heading(heading);
  for (std::size_t row = first; row < table.rows() && result.all.size() < limit; ++row) {
    lines.count_row(table.line(row));
    const std::string text = text_of(row);
    const std::string_view question = table.cell(row, columns.question);
    const std::string_view answer = table.cell(row, columns.answer);
    if (text == heading) continue;  // Files that were joined repeat it.
    if (!lines.file().is_valid && !is_utf8(text)) {
      lines.skip(lines.file().describe_invalid(text));
    } else if (table.has_open_quote(row)) {
      lines.skip(fmt::format("{}: {}", Table::open_quote_fault, quoted_excerpt(text)));
    } else if (table.filled_width(row) > width) {
      lines.skip(
          fmt::format("has {} cells instead of {}. Put quotes around a cell that holds "
                      "'{}': {}",
                      table.filled_width(row), width, layout.separator, quoted_excerpt(text)));
    } else if (question.empty() || answer.empty()) {
      pairs.count_incomplete();
    } else {
      pairs.add(std::string(question), std::string(answer),
                table.filled_width(row) > pairs.width());
    }
  }
  lines.finish();
  pairs.finish();
}

Conversations read_pairs(const std::string& path, std::size_t limit, const ReadOptions& options) {
  Conversations result{path, {}, {}};
  LineReader lines(path, options, result.notes);
  const std::vector<Row> rows = first_rows(lines.text());
  if (rows.empty()) return result;
  if (const std::optional<SeparatorFit> layout = csv_layout(path, lines.text(), rows)) {
    read_csv_pairs(lines, *layout, limit, result);
  } else {
    read_tabbed_pairs(lines, rows, limit, options, result);
  }
  return result;
}

std::optional<fs::path> cornell_folder(const std::string& path) {
  if (is_folder(path)) return path;
  const fs::path name = fs::path(path).filename();
  if (name != cornell_lines && name != cornell_conversations) return std::nullopt;
  return name == path ? "." : fs::path(path).remove_filename();
}

}  // namespace

Conversations read_conversations(const std::string& path, std::int64_t limit,
                                 const ReadOptions& options) {
  check_retry_setting();
  const std::optional<fs::path> folder = cornell_folder(path);
  return folder ? read_cornell(*folder, limit, options) : read_pairs(path, limit, options);
}

std::vector<std::string> files_of_conversations(const std::string& path) {
  const std::optional<fs::path> folder = cornell_folder(path);
  if (!folder) return {path};
  return {*folder / cornell_lines, *folder / cornell_conversations};
}

}  // namespace roundel::data
