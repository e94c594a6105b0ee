// Reads text files and streams as lines of UTF-8. iconv decodes them, and no encoding is guessed.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/strings.hpp"

namespace roundel::data {

/// The value of --encoding, if it was given.
using Encoding = std::optional<std::string>;

/// Throws InputError for a name that iconv does not know.
void check_encoding(const Encoding& encoding);

/// What a sample is labelled with, which follows from --loss.
enum class LabelKind : std::uint8_t {
  one_class,
  several_classes,  ///< A target from 0 to 1 for each class.
  numbers,          ///< A target of any size for each output.
};

/// The settings of a run that affect how its data is read.
struct ReadOptions {
  Encoding encoding = {};
  /// A run that resumes a checkpoint of Roundel 0.1.0 must get the samples that that release read.
  bool resumes_version_1 = false;
  LabelKind labels = LabelKind::one_class;
  // These are the flags --image-dir, --image-column and --label-columns, for a label file.
  std::optional<std::string> image_dir = {};
  std::optional<std::string> image_column = {};
  std::optional<std::string> label_columns = {};

  /// Throws InputError for such a run. `misreading` says what that release made of `path`.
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

  /// Returns the encoding in use, which is known after the first piece.
  const std::string& name() const { return name_; }
  /// Returns whether the text is taken for UTF-8 without --encoding saying so.
  bool assumes_utf8() const { return !is_given_ && !converter_; }

 private:
  bool is_given_;
  bool has_started_ = false;
  std::string name_;
  std::unique_ptr<Converter> converter_;  ///< It is null for UTF-8.
};

/// Makes text of a file's name, which may be any bytes: it stays as it is if it is UTF-8, and is
/// read as Windows-1252 otherwise. The contents of files go through a Decoder instead.
std::string to_utf8(std::string_view name);

/// Reads one of our own files, or a file of numbers: UTF-8, unless a byte order mark says
/// otherwise. Throws InputError, also for a file of over `max_bytes`.
std::string read_text(const std::string& path, std::uint64_t max_bytes);

/// The contents of a file of dialogues or class names.
struct UserText {
  std::string text;
  std::string encoding;
  /// This is false if a line did not decode. Such lines are invalid UTF-8 in `text`.
  bool is_valid = true;

  /// Says what is wrong with such a line, and what to do, after the words "line N".
  std::string describe_invalid(std::string_view line) const;
};

/// Without --encoding, a line that is not UTF-8 is read as Windows-1252, because Roundel 0.1.0 read
/// such files, and one note says so. Throws InputError, also for a file of over `max_bytes`.
UserText read_user_text(const std::string& path, std::uint64_t max_bytes,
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

}  // namespace roundel::data
