// Reads a text file of any size in pieces of valid UTF-8, whose lines end in a plain newline.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"

namespace roundel::data {

struct TextPiece {
  std::string path;
  std::int64_t line = 1;  ///< The piece starts on this line.
  std::string text;
  bool is_last = false;
};

/// Names a line for the subject of a message.
inline std::string describe_line(const std::string& path, std::int64_t line) {
  return path + ": line " + std::to_string(line);
}

/// Failures are InputErrors, which name the line that does not decode, or SystemErrors.
class TextReader {
 public:
  /// Returns an offset after `from` at which the text may be cut, or npos.
  using FindCut = std::function<std::size_t(std::string_view text, std::size_t from)>;

  TextReader(const std::string& path, const Encoding& encoding);

  /// Returns about 256 KiB, or more if there is no cut. The last piece may be empty.
  std::optional<TextPiece> next(const FindCut& find_cut);
  std::optional<TextPiece> next_lines();

 private:
  void read_block();

  InputFile file_;
  Decoder decoder_;
  std::uint64_t offset_ = 0;
  std::string undecided_;  ///< The next block may complete this character or line ending.
  std::string text_;
  std::int64_t line_ = 1;  ///< `text_` starts on this line.
  bool has_ended_ = false;
};

}  // namespace roundel::data
