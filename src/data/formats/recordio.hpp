// Reads and writes MXNet's RecordIO container and its .idx file, whatever the records hold.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/block_reader.hpp"

namespace roundel::data {

inline constexpr std::string_view record_magic = "\x0A\x23\xD7\xCE";
/// This limit keeps a damaged length from sizing a huge allocation.
constexpr std::uint64_t max_record_bytes = std::uint64_t{1} << 28;

/// MXNet's IRHeader, which precedes an image. If `label_count` is above 0, that many labels follow
/// the header and replace `label`.
struct ImageRecordHeader {
  std::uint32_t label_count;
  float label;
  std::uint64_t id;
  std::uint64_t second_id;
};

struct Record {
  Bytes payload;            ///< It is cut off after the bytes that were asked for.
  std::uint64_t bytes = 0;  ///< This is the size of the whole payload.
  std::uint64_t end = 0;    ///< The next record starts here.
};

/// Joins the parts of the record at `offset`, keeping the first `wanted` bytes. Throws InputError.
Record read_record(const InputFile& file, std::uint64_t offset, std::uint64_t wanted);
Record read_record(BlockReader& file, std::uint64_t offset, std::uint64_t wanted);

/// Returns a record as it is stored, split into parts wherever the payload holds the magic number.
std::string encode_record(std::string_view payload);

/// Returns the offsets that an .idx file lists, in its order. Throws InputError.
std::vector<std::uint64_t> read_record_index(const std::string& path, const InputFile& records);

/// Writes labelled images as NAME.rec, NAME.idx and NAME.classes, which MXNet reads too. No file
/// appears or changes before finish(). Failures are SystemErrors or std::system_errors.
class RecordWriter {
 public:
  /// `path` ends in .rec.
  explicit RecordWriter(std::string path);
  RecordWriter(const RecordWriter&) = delete;
  RecordWriter& operator=(const RecordWriter&) = delete;
  ~RecordWriter();

  /// Returns the paths of the .rec, .idx and .classes files.
  static std::vector<std::string> files_of(const std::string& path);

  std::int64_t count() const { return count_; }
  std::uint64_t bytes() const { return bytes_; }

  void add(std::int32_t label, ByteView image);
  /// An empty `class_list` writes no NAME.classes.
  void finish(std::string_view class_list);

 private:
  void flush();

  std::string path_;
  std::string partial_path_;
  Descriptor partial_;
  std::string unwritten_;
  std::string index_;
  std::int64_t count_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace roundel::data
