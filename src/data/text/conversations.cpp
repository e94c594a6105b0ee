#include "data/text/conversations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "data/formats/paths.hpp"
#include "data/formats/text_file.hpp"
#include "data/text/dialogue_table.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {
namespace {

constexpr std::uint64_t most_dialogue_bytes = std::uint64_t{1} << 30;
constexpr const char* cornell_lines = "movie_lines.txt";
constexpr const char* cornell_conversations = "movie_conversations.txt";
constexpr std::string_view cornell_separator = "+++$+++";

/// Goes through a file's lines that are not blank, and keeps count of the corrupt ones.
class LineReader {
 public:
  LineReader(const std::string& path, const ReadOptions& options, std::vector<std::string>& notes)
      : path_(path),
        notes_(notes),
        file_(read_user_text(path, most_dialogue_bytes, options, notes)),
        rest_(file_.text) {
    if (const std::size_t zero = file_.text.find('\0'); zero != std::string::npos) {
      throw InputError(
          path,
          fmt::format("is not text: line {} holds a zero byte. seq2seq reads a folder of Cornell "
                      "Movie-Dialogs files, or a "
                      "file with a question, a tab and an answer on each line. For UTF-16 without "
                      "a byte order mark, pass --encoding utf-16le or utf-16be",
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

  void skip(const std::string& cause) {
    constexpr std::size_t most_named = 20;
    if (++corrupt_ <= most_named) faults_.push_back(fmt::format("line {} {}", number_, cause));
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

/// Of a list such as ['L1', 'L2'].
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

Conversations read_cornell(const std::string& folder, std::size_t most,
                           const ReadOptions& options) {
  Conversations result{folder, {}, {}};
  LineReader lines(join_path(folder, cornell_lines), options, result.notes);
  std::unordered_map<std::string_view, std::string_view> texts;
  while (lines.next()) {
    if (const auto fields = split_fields(lines.line(), cornell_separator, 5); fields.size() < 5) {
      lines.skip(fmt::format("has {} of its 5 fields", fields.size()));
    } else if (!texts.emplace(fields.front(), fields.back()).second) {
      lines.skip("repeats the id " + quoted_excerpt(fields.front()));
    }
  }
  lines.finish();

  LineReader lists(join_path(folder, cornell_conversations), options, result.notes);
  while (result.all.size() < most && lists.next()) {
    const auto fields = split_fields(lists.line(), cornell_separator, 4);
    if (fields.size() < 4 || !fields.back().starts_with('[') || !fields.back().ends_with(']')) {
      lists.skip("does not end in a list of lines as its 4th field");
      continue;
    }
    const auto ids = listed_ids(fields.back());
    const auto missing =
        std::find_if(ids.begin(), ids.end(), [&](auto id) { return !texts.contains(id); });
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

Conversations read_pairs(const std::string& path, std::size_t most, const ReadOptions& options) {
  Conversations result{path, {}, {}};
  LineReader lines(path, options, result.notes);
  const std::vector<Row> rows = first_rows(lines.text());
  if (rows.empty()) return result;
  Columns columns = choose_columns(path, rows);
  const std::string chosen =
      fmt::format("the questions are in column {} and the answers in column {}",
                  columns.question + 1, columns.answer + 1);
  const Columns earlier = first_two_columns(rows[0]);
  if (columns.question != earlier.question || columns.answer != earlier.answer) {
    options.refuse_if_version_1(path, "took other columns, but " + chosen + ". Start a new run");
  }
  if (options.resumes_version_1) columns.heading_row = earlier.heading_row;
  const std::size_t width = std::max(columns.question, columns.answer) + 1;
  std::int64_t wider = 0;
  std::int64_t incomplete = 0;
  while (result.all.size() < most && lines.next()) {
    if (lines.row() < columns.heading_row) continue;
    const Row cells =
        options.resumes_version_1 ? split_fields(lines.line(), "\t") : lines.take_cells(width);
    if (lines.row() == columns.heading_row) {
      result.notes.push_back(fmt::format("{}: {} is taken for a heading: {}", path,
                                         quoted_excerpt(lines.line()), chosen));
    } else if (cells.size() < width) {
      lines.skip((width == 2 ? "is not a question, a tab and an answer: "
                             : fmt::format("has {} of its {} columns: ", cells.size(), width)) +
                 quoted_excerpt(lines.line()));
    } else if (cells[columns.question].empty() || cells[columns.answer].empty()) {
      ++incomplete;
    } else {
      wider += has_cell(cells, width) ? 1 : 0;
      result.all.push_back({unquoted(cells[columns.question]), unquoted(cells[columns.answer])});
    }
  }
  lines.finish();
  if (incomplete > 0) {
    result.notes.push_back(
        fmt::format("{}: left out {} lines with an empty question or answer", path, incomplete));
  }
  if (columns.heading_row == 0 && columns.question > 0) {
    result.notes.push_back(
        fmt::format("{}: its lines start with row numbers, so {}", path, chosen));
  } else if (wider > 0 && width == 2) {
    result.notes.push_back(fmt::format(
        "{}: {} lines have more than two columns; the first two are read", path, wider));
  }
  return result;
}

}  // namespace

Conversations read_conversations(const std::string& path, std::int64_t most,
                                 const ReadOptions& options) {
  check_retry_setting();
  if (is_folder(path)) return read_cornell(path, most, options);
  const std::string_view name = name_in_folder(path);
  if (name != cornell_lines && name != cornell_conversations)
    return read_pairs(path, most, options);
  return read_cornell(folder_of(path).empty() ? "." : folder_of(path), most, options);
}

}  // namespace roundel::data
