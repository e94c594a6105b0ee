#include "data/conversations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "data/paths.hpp"
#include "data/text_file.hpp"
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
  explicit LineReader(const std::string& path)
      : path_(path), text_(read_text(path, most_dialogue_bytes)), rest_(text_) {
    if (text_.find('\0') != std::string::npos) {
      throw InputError(path,
                       "is not text. seq2seq reads a folder of Cornell Movie-Dialogs files, or a "
                       "file with a question, a tab and an answer on each line");
    }
  }

  bool next() {
    while (!rest_.empty()) {
      line_ = take_line(rest_);
      ++number_;
      if (trimmed(line_).empty()) continue;
      ++read_;
      return true;
    }
    return false;
  }
  std::string_view line() const { return line_; }
  bool at_first_line() const { return read_ == 1; }

  /// The last of at most `most` fields takes the rest of the line.
  std::vector<std::string_view> fields(std::string_view separator, std::size_t most) const {
    std::vector<std::string_view> found;
    for (std::string_view rest = line_;;) {
      const std::size_t end =
          found.size() + 1 < most ? rest.find(separator) : std::string_view::npos;
      found.push_back(trimmed(rest.substr(0, end)));
      if (end == std::string_view::npos) return found;
      rest.remove_prefix(end + separator.size());
    }
  }

  void skip(const std::string& cause) {
    constexpr std::size_t most_named = 20;
    if (++corrupt_ <= most_named) faults_.push_back(fmt::format("line {} {}", number_, cause));
  }

  void finish(std::vector<std::string>& notes) const {
    if (corrupt_ == 0) return;
    if (100 * corrupt_ > read_) {
      throw InputError(path_, fmt::format("{} of {} lines are corrupt, which is more than 1%: {}",
                                          corrupt_, read_, faults_.front()));
    }
    for (const std::string& fault : faults_)
      notes.push_back(fmt::format("{}: {}, so it is skipped", path_, fault));
    notes.push_back(fmt::format("{}: skipped {} of {} lines", path_, corrupt_, read_));
  }

 private:
  std::string path_;
  std::string text_;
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

Conversations read_cornell(const std::string& folder, std::size_t most) {
  Conversations result{folder, {}, {}};
  LineReader lines(join_path(folder, cornell_lines));
  std::unordered_map<std::string_view, std::string_view> texts;
  while (lines.next()) {
    if (const auto fields = lines.fields(cornell_separator, 5); fields.size() < 5) {
      lines.skip(fmt::format("has {} of its 5 fields", fields.size()));
    } else if (!texts.emplace(fields.front(), fields.back()).second) {
      lines.skip("repeats the id " + quoted_excerpt(fields.front()));
    }
  }
  lines.finish(result.notes);

  LineReader lists(join_path(folder, cornell_conversations));
  while (result.all.size() < most && lists.next()) {
    const auto fields = lists.fields(cornell_separator, 4);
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
  lists.finish(result.notes);
  return result;
}

/// A spreadsheet wraps a cell in quotes, and doubles those inside it.
std::string unquoted(std::string_view cell) {
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return std::string(cell);
  std::string text;
  for (std::size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"' && (++at + 1 == cell.size() || cell[at] != '"')) return std::string(cell);
    text += cell[at];
  }
  return text;
}

enum class Heading : std::uint8_t { none, question, answer };

Heading heading_in(const std::string& cell) {
  std::string name = lower_case(trimmed(cell));
  if (name.ends_with('s')) name.pop_back();
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  if (is_among({"question", "prompt", "input", "source", "context"})) return Heading::question;
  return is_among({"answer", "response", "reply", "output", "target"}) ? Heading::answer
                                                                       : Heading::none;
}

Conversations read_pairs(const std::string& path, std::size_t most) {
  Conversations result{path, {}, {}};
  LineReader lines(path);
  std::int64_t wider = 0;
  bool answers_first = false;
  while (result.all.size() < most && lines.next()) {
    const auto cells = lines.fields("\t", 3);
    if (cells.size() < 2 || cells[0].empty() || cells[1].empty()) {
      lines.skip("is not a question, a tab and an answer: " + quoted_excerpt(lines.line()));
      continue;
    }
    Conversation pair{unquoted(cells[0]), unquoted(cells[1])};
    if (lines.at_first_line() && heading_in(pair[0]) != Heading::none &&
        heading_in(pair[1]) != Heading::none) {
      answers_first = heading_in(pair[0]) == Heading::answer;
      result.notes.push_back(
          fmt::format("{}: {} is taken for a heading", path, quoted_excerpt(lines.line())));
      continue;
    }
    wider += cells.size() > 2 && !cells[2].empty() ? 1 : 0;
    if (answers_first) std::swap(pair[0], pair[1]);
    result.all.push_back(std::move(pair));
  }
  lines.finish(result.notes);
  if (wider > 0) {
    result.notes.push_back(fmt::format(
        "{}: {} lines have more than two columns; the first two are read", path, wider));
  }
  return result;
}

}  // namespace

Conversations read_conversations(const std::string& path, std::int64_t most) {
  check_retry_setting();
  if (is_folder(path)) return read_cornell(path, most);
  const std::string_view name = name_in_folder(path);
  if (name != cornell_lines && name != cornell_conversations) return read_pairs(path, most);
  return read_cornell(folder_of(path).empty() ? "." : folder_of(path), most);
}

}  // namespace roundel::data
