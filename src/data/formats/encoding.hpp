// Turns the bytes of users' text into UTF-8, through iconv. No encoding is guessed.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace roundel::data {

/// The value of --encoding, if it was given.
using Encoding = std::optional<std::string>;

/// Throws InputError for a name that iconv does not know.
void check_encoding(const Encoding& encoding);

/// What the readers of data need to know of the run.
struct ReadOptions {
  Encoding encoding = {};
  /// The run resumes a checkpoint that Roundel 0.1.0 wrote, and so it must get
  /// the samples that that release read.
  bool resumes_version_1 = false;

  /// Throws InputError if it does. `misreading` says what that release made of `path`.
  void refuse_if_version_1(const std::string& path, const std::string& misreading) const;
};

class Converter;

/// Decodes one text as its byte order mark says, or else as --encoding says, or else as UTF-8.
/// What does not decode comes out as invalid UTF-8, so that is_utf8() finds the lines at fault.
class Decoder {
 public:
  /// Throws InputError for an unknown encoding.
  explicit Decoder(const Encoding& encoding);
  ~Decoder();

  /// Takes the text whole or in pieces. A byte order mark must lie within the first piece.
  std::string decode(std::string bytes, bool is_last = true);

  /// The encoding in use, which is known after the first piece.
  const std::string& name() const { return name_; }
  /// Whether the text is taken for UTF-8 without --encoding saying so.
  bool assumes_utf8() const { return !is_given_ && !converter_; }

 private:
  bool is_given_;
  bool has_started_ = false;
  std::string name_;
  std::unique_ptr<Converter> converter_;  ///< Null for UTF-8.
};

bool is_utf8(std::string_view bytes);

/// The five bytes that Windows-1252 leaves undefined come out as invalid UTF-8.
std::string from_windows_1252(std::string_view bytes);

/// Puts U+FFFD in place of each byte that is not UTF-8.
std::string replace_invalid(std::string_view bytes);

/// Makes text of a file's name, which may be any bytes: it stays as it is if it is UTF-8, and is
/// read as Windows-1252 otherwise. The contents of files go through a Decoder instead.
std::string to_utf8(std::string_view name);

/// Unicode's composed form, in which names that look the same are the same. Invalid UTF-8 stays.
std::string to_nfc(std::string_view text);

/// Removes the first character from text that is not empty. An invalid byte gives U+FFFD.
char32_t take_character(std::string_view& text);
void append_utf8(std::string& text, char32_t code);

}  // namespace roundel::data
