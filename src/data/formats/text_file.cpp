#include "data/formats/text_file.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <istream>
#include <system_error>
#include <utility>

#include "data/formats/files.hpp"

namespace roundel::data {

/// Owns an iconv descriptor.
class Converter {
 public:
  Converter(const std::string& from, const std::string& to)
      : descriptor_(::iconv_open(to.c_str(), from.c_str())) {
    if (descriptor_ != reinterpret_cast<iconv_t>(-1)) return;
    const int code = errno;
    throw std::system_error(code, std::generic_category(), "iconv cannot convert from " + from);
  }
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;
  ~Converter() { ::iconv_close(descriptor_); }

  /// An undecodable unit is skipped by this many bytes, so that UTF-16 and UTF-32 stay aligned.
  std::size_t unit_bytes = 1;

  std::string convert(std::string bytes, bool is_last = true) {
    constexpr char never_in_utf8 = '\xFF';
    bytes.insert(0, unfinished_);
    std::string text;
    char* next = bytes.data();
    std::size_t left = bytes.size();
    while (left > 0) {
      const int code = step(&next, &left, text);
      if (code == EINVAL && !is_last) break;  // The next piece completes the character.
      if (code == 0 || code == E2BIG) continue;
      text += never_in_utf8;
      const std::size_t skipped = std::min(unit_bytes, left);
      next += skipped;
      left -= skipped;
    }
    unfinished_.assign(next, left);
    if (is_last) step(nullptr, nullptr, text);  // Flush a letter that awaits its accent.
    return text;
  }

 private:
  /// Returns 0 or an errno.
  int step(char** next, std::size_t* left, std::string& text) {
    std::array<char, 32 << 10> block;
    char* end = block.data();
    std::size_t room = block.size();
    const bool failed = ::iconv(descriptor_, next, left, &end, &room) == static_cast<size_t>(-1);
    const int code = failed ? errno : 0;
    text.append(block.data(), end);
    return code;
  }

  iconv_t descriptor_;
  std::string unfinished_;
};

namespace {

std::unique_ptr<Converter> converter_to_utf8(const std::string& name) {
  auto converter = std::make_unique<Converter>(name, "UTF-8");
  // Measure one code unit as a difference, which leaves out any byte order mark.
  converter->unit_bytes = std::max<std::size_t>(Converter("UTF-8", name).convert("\n\n").size() -
                                                    Converter("UTF-8", name).convert("\n").size(),
                                                1);
  return converter;
}

constexpr const char* encoding_advice = "name the encoding with --encoding, such as gbk or cp1251";

std::string read_whole_file(const std::string& path, std::uint64_t max_bytes) {
  const InputFile file(path);
  if (file.size() > max_bytes) {
    throw InputError(path, fmt::format("has {} bytes, but the limit for such a file is {}",
                                       file.size(), max_bytes));
  }
  return file.read_up_to(0, file.size());
}

/// The five bytes that Windows-1252 leaves undefined come out as invalid UTF-8.
std::string from_windows_1252(std::string_view bytes) {
  thread_local Converter converter("WINDOWS-1252", "UTF-8");
  return converter.convert(std::string(bytes));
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

void check_encoding(const Encoding& encoding) {
  if (!encoding) return;
  try {
    // iconv takes an empty name for the locale's encoding, and //IGNORE as leave to drop bytes.
    if (!encoding->empty() && encoding->find('/') == std::string::npos) {
      converter_to_utf8(*encoding);
      return;
    }
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::invalid_argument) throw;
  }
  throw InputError("--encoding", "'" + *encoding +
                                     "' is not a known encoding. `iconv -l` lists them, such as "
                                     "utf-8, utf-16le, latin1, windows-1251, gbk and shift_jis");
}

void ReadOptions::refuse_if_version_1(const std::string& path,
                                      const std::string& misreading) const {
  if (!resumes_version_1) return;
  throw InputError(path,
                   "this version reads it otherwise than Roundel 0.1.0, which started the run, so "
                   "the run cannot be resumed on it. That release " +
                       misreading);
}

Decoder::Decoder(const Encoding& encoding)
    : is_given_(encoding.has_value()), name_(encoding.value_or("UTF-8")) {
  check_encoding(encoding);
}

Decoder::~Decoder() = default;

std::string Decoder::decode(std::string bytes, bool is_last) {
  using namespace std::string_view_literals;
  constexpr std::pair<std::string_view, const char*> marks[] = {{"\xEF\xBB\xBF", "UTF-8"},
                                                                {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                                {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                                {"\xFF\xFE", "UTF-16LE"},
                                                                {"\xFE\xFF", "UTF-16BE"}};
  if (!std::exchange(has_started_, true)) {
    for (const auto& [mark, name] : marks) {
      if (!bytes.starts_with(mark)) continue;
      bytes.erase(0, mark.size());
      name_ = name;
      break;
    }
    if (name_ != "UTF-8") converter_ = converter_to_utf8(name_);
  }
  if (converter_) return converter_->convert(std::move(bytes), is_last);
  return bytes;
}

std::string to_utf8(std::string_view name) {
  return is_utf8(name) ? std::string(name) : replace_invalid(from_windows_1252(name));
}

std::string read_text(const std::string& path, std::uint64_t max_bytes) {
  return Decoder(std::nullopt).decode(read_whole_file(path, max_bytes));
}

std::string UserText::describe_invalid(std::string_view line) const {
  return fmt::format("is not valid {} ({}): {}", encoding, encoding_advice, quoted_excerpt(line));
}

UserText read_user_text(const std::string& path, std::uint64_t max_bytes,
                        const ReadOptions& options, std::vector<std::string>& notes) {
  Decoder decoder(options.encoding);
  UserText file{decoder.decode(read_whole_file(path, max_bytes)), decoder.name()};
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
  std::string line(take_line(rest));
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

}  // namespace roundel::data
