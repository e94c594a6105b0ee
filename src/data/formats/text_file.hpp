// Reads text files and streams as lines of UTF-8, whatever system wrote their line ends.
#pragma once

#include <charconv>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/encoding.hpp"

namespace roundel::data {

/// Reads one of our own files, or a file of numbers: UTF-8, unless a byte order mark says
/// otherwise. Throws InputError, also for a file of over `most_bytes`.
std::string read_text(const std::string& path, std::uint64_t most_bytes);

/// The contents of a file of dialogues or class names.
struct UserText {
  std::string text;
  std::string encoding;
  /// Whether every line decoded. Those that did not are invalid UTF-8.
  bool is_valid = true;

  /// Says what is wrong with such a line, and what to do, after the words "line N".
  std::string describe_invalid(std::string_view line) const;
};

/// Without --encoding, a line that is not UTF-8 is read as Windows-1252, because Roundel 0.1.0 read
/// such files, and one note says so. Throws InputError, also for a file of over `most_bytes`.
UserText read_user_text(const std::string& path, std::uint64_t most_bytes,
                        const ReadOptions& options, std::vector<std::string>& notes);

/// Gives the lines of standard input as they arrive, decoded as read_user_text() decodes a file.
class LineStream {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// Throws InputError for an unknown encoding.
  LineStream(std::istream& input, const Encoding& encoding, Warn warn);

  /// Returns nothing at the end. A line that does not decode is warned of, and comes back empty.
  std::optional<std::string> next();

 private:
  std::istream& input_;
  Decoder decoder_;
  Warn warn_;
  std::string unread_;
  std::int64_t number_ = 0;
  bool has_warned_ = false;
};

/// Removes the first line from `text`, and returns it without its end.
std::string_view take_line(std::string_view& text);

std::string_view trimmed(std::string_view text);

/// None unless the whole text is one number. An integer may be given a base.
template <class Number>
std::optional<Number> to_number(std::string_view text, auto... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// Lowers ASCII letters only.
std::string lower_case(std::string_view text);

/// The start of something read from a file, in quotes and safe to print in a message.
std::string quoted_excerpt(std::string_view bytes);

}  // namespace roundel::data
