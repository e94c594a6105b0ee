#include "data/formats/encoding.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <system_error>
#include <utility>

#include "roundel/train/input_error.hpp"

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

  /// How far to move on from a fault, so that UTF-16 and UTF-32 stay aligned.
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
    if (is_last) step(nullptr, nullptr, text);  // Some decoders hold a letter back for its accent.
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
  // The difference leaves out any byte order mark.
  converter->unit_bytes = std::max<std::size_t>(Converter("UTF-8", name).convert("\n\n").size() -
                                                    Converter("UTF-8", name).convert("\n").size(),
                                                1);
  return converter;
}

/// Returns the character's length in bytes, or a negative number if it is invalid.
utf8proc_ssize_t peek_character(std::string_view text, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                          &code);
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

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    utf8proc_int32_t code = 0;
    const bool is_ascii = static_cast<unsigned char>(bytes.front()) < 0x80;
    const utf8proc_ssize_t length = is_ascii ? 1 : peek_character(bytes, code);
    if (length < 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

std::string from_windows_1252(std::string_view bytes) {
  thread_local Converter converter("WINDOWS-1252", "UTF-8");
  return converter.convert(std::string(bytes));
}

std::string replace_invalid(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) append_utf8(text, take_character(bytes));
  return text;
}

std::string to_utf8(std::string_view name) {
  return is_utf8(name) ? std::string(name) : replace_invalid(from_windows_1252(name));
}

std::string to_nfc(std::string_view text) {
  utf8proc_uint8_t* composed = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &composed, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owned(composed, std::free);
  if (length == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return length < 0 ? std::string(text) : std::string(composed, composed + length);
}

char32_t take_character(std::string_view& text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = peek_character(text, code);
  text.remove_prefix(length < 0 ? 1 : length);
  return length < 0 ? U'\uFFFD' : static_cast<char32_t>(code);
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

}  // namespace roundel::data
