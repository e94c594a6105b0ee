#include "data/formats/text_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <istream>
#include <utility>

#include "data/formats/files.hpp"
#include "data/formats/printable.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {
namespace {

constexpr const char* encoding_advice = "name the encoding with --encoding, such as gbk or cp1251";

std::string read_whole_file(const std::string& path, std::uint64_t most_bytes) {
  const InputFile file(path);
  if (file.size() > most_bytes) {
    throw InputError(path, fmt::format("has {} bytes, but the limit for such a file is {}",
                                       file.size(), most_bytes));
  }
  std::string bytes(file.size(), '\0');
  file.read(0, bytes.data(), bytes.size());
  return bytes;
}

/// Converts the lines that are Windows-1252 and not UTF-8. Lines that are neither stay as they are.
void convert_windows_1252_lines(const std::string& path, UserText& file,
                                std::vector<std::string>& notes) {
  std::string text;
  std::string first;
  std::int64_t count = 0;
  std::string_view rest = file.text;
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    const std::string converted = is_utf8(line) ? "" : from_windows_1252(line);
    const bool converts = !converted.empty() && is_utf8(converted);
    if (converts && count++ == 0) {
      // The excerpt starts a little before the first character that was in doubt.
      const auto doubtful = std::ranges::mismatch(line, converted).in1 - line.begin();
      const auto start = static_cast<std::size_t>(std::max<std::ptrdiff_t>(doubtful - 30, 0));
      first = fmt::format("line {}, {}", number,
                          quoted_excerpt((start > 0 ? "..." : "") + converted.substr(start)));
    }
    text.append(converts ? converted : line) += '\n';
  }
  file.text = std::move(text);
  file.is_valid = is_utf8(file.text);
  if (count == 0) return;
  notes.push_back(
      fmt::format("{}: {} not UTF-8, and read as Windows-1252{} {}. If that is wrong, {}", path,
                  count == 1 ? "1 line is" : fmt::format("{} lines are", count),
                  count == 1 ? ":" : ". The first is", first, encoding_advice));
}

}  // namespace

std::string read_text(const std::string& path, std::uint64_t most_bytes) {
  return Decoder(std::nullopt).decode(read_whole_file(path, most_bytes));
}

std::string UserText::describe_invalid(std::string_view line) const {
  return fmt::format("is not valid {} ({}): {}", encoding, encoding_advice, quoted_excerpt(line));
}

UserText read_user_text(const std::string& path, std::uint64_t most_bytes,
                        const ReadOptions& options, std::vector<std::string>& notes) {
  Decoder decoder(options.encoding);
  UserText file{decoder.decode(read_whole_file(path, most_bytes)), decoder.name()};
  file.is_valid = is_utf8(file.text);
  if (file.is_valid || options.encoding) return file;
  if (options.resumes_version_1) {
    if (decoder.assumes_utf8()) {
      notes.push_back(path +
                      " is not UTF-8, and all of it is read as Windows-1252, as when Roundel "
                      "0.1.0 started this run. A new run takes --encoding");
      file.text = from_windows_1252(file.text);
    }
    return {replace_invalid(file.text), file.encoding};
  }
  if (decoder.assumes_utf8()) convert_windows_1252_lines(path, file, notes);
  return file;
}

LineStream::LineStream(std::istream& input, const Encoding& encoding, Warn warn)
    : input_(input), decoder_(encoding), warn_(std::move(warn)) {}

std::optional<std::string> LineStream::next() {
  while (unread_.find('\n') == std::string::npos && input_.good()) {
    std::string piece;
    std::getline(input_, piece);
    if (input_.good()) piece += '\n';
    unread_ += decoder_.decode(std::move(piece), !input_.good());
  }
  if (unread_.empty()) return std::nullopt;
  std::string_view rest = unread_;
  const std::string line(take_line(rest));
  unread_.erase(0, unread_.size() - rest.size());
  ++number_;
  if (is_utf8(line)) return line;
  if (decoder_.assumes_utf8() && is_utf8(from_windows_1252(line))) {
    if (!std::exchange(has_warned_, true)) {
      warn_(
          fmt::format("line {} is not UTF-8, so it and any others like it are read as "
                      "Windows-1252. If that is wrong, {}",
                      number_, encoding_advice));
    }
    return from_windows_1252(line);
  }
  warn_(fmt::format("line {} {}", number_, UserText{"", decoder_.name()}.describe_invalid(line)));
  return "";
}

std::string_view take_line(std::string_view& text) {
  const auto end = std::find_if(text.begin(), text.end(),
                                [](char letter) { return letter == '\n' || letter == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  // Two carriage returns come from writing "\r\n" to a file in text mode on Windows.
  for (const std::string_view ending : {"\r\r\n", "\r\n", "\r", "\n"}) {
    if (!text.starts_with(ending)) continue;
    text.remove_prefix(ending.size());
    break;
  }
  return line;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string quoted_excerpt(std::string_view bytes) {
  constexpr std::size_t longest = 60;
  std::string_view rest = bytes;
  while (!rest.empty() && bytes.size() - rest.size() < longest) take_character(rest);
  bytes.remove_suffix(rest.size());
  return '"' + printable(bytes) + (rest.empty() ? "\"" : "...\"");
}

}  // namespace roundel::data
