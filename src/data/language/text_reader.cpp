#include "data/language/text_reader.hpp"

#include <algorithm>

#include "data/bpe/characters.hpp"
#include "data/language/sources.hpp"

namespace roundel::data {
namespace {

constexpr std::size_t text_block_bytes = 64 << 10;
constexpr std::size_t text_piece_bytes = 256 << 10;

}  // namespace

TextReader::TextReader(const std::string& path, const Encoding& encoding)
    : file_(path), decoder_(encoding) {
  refuse_foreign_file(file_);
}

void TextReader::read_block() {
  std::string bytes = file_.read_up_to(offset_, text_block_bytes);
  const bool is_first = offset_ == 0;
  offset_ += bytes.size();
  const bool is_last = offset_ == file_.size();
  const std::string block = undecided_ + decoder_.decode(std::move(bytes), is_last);
  // UTF-16 without a byte order mark can be valid UTF-8, but much of it is zeros.
  if (is_first && 20 * std::ranges::count(block, '\0') > std::ssize(block)) {
    throw InputError(file_.path(),
                     "is not text: it has many zero bytes, the first at byte " +
                         std::to_string(block.find('\0')) +
                         ". For UTF-16 without a byte order mark, pass --encoding utf-16le or "
                         "utf-16be");
  }
  std::size_t end = block.size();
  if (!is_last && !block.empty()) {
    end = character_start(block, end - 1);
    while (end > 0 && block[end - 1] == '\r') --end;
  }
  undecided_ = block.substr(end);
  for (std::string_view rest(block.data(), end); !rest.empty();) {
    const std::size_t before = rest.size();
    const std::string_view line = take_line(rest);
    if (!is_utf8(line)) {
      // The excerpt starts a little before the fault, since a line may be a whole document.
      std::string_view faulty = line;
      while (const std::size_t length = first_character(faulty).length)
        faulty.remove_prefix(length);
      const std::size_t valid = line.size() - faulty.size();
      const std::size_t start = character_start(line, valid - std::min<std::size_t>(valid, 30));
      throw InputError(describe_line(file_.path(), line_ + std::ranges::count(text_, '\n')),
                       UserText{"", decoder_.name()}.describe_invalid(line.substr(start)));
    }
    text_ += line;
    if (before - rest.size() > line.size()) text_ += '\n';
  }
}

std::optional<TextPiece> TextReader::next(const FindCut& find_cut) {
  if (has_ended_) return std::nullopt;
  std::size_t cut = std::string::npos;
  for (std::size_t from = text_piece_bytes; cut == std::string::npos && offset_ < file_.size();) {
    read_block();
    if (text_.size() <= from) continue;
    cut = find_cut(text_, from);
    from = text_.size();
  }
  has_ended_ = cut == std::string::npos;
  TextPiece piece{file_.path(), line_, std::move(text_), has_ended_};
  text_ = has_ended_ ? "" : piece.text.substr(cut);
  if (!has_ended_) piece.text.resize(cut);
  line_ += std::ranges::count(piece.text, '\n');
  return piece;
}

std::optional<TextPiece> TextReader::next_lines() {
  return next([](std::string_view text, std::size_t from) {
    const std::size_t newline = text.find('\n', from);
    return newline == std::string_view::npos ? newline : newline + 1;
  });
}

}  // namespace roundel::data
