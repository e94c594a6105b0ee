// Reads a file from start to end, and unzips it on the way if it is gzipped.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <vector>

#include "data/formats/block_reader.hpp"

namespace roundel::data {

/// Feeds zlib's inflate() from an InputFile, because gzread() cannot retry a failed read and
/// libarchive does not verify gzip's checksum. The file must outlive the reader. Failures are
/// InputErrors or SystemErrors.
class GzipReader {
 public:
  explicit GzipReader(const InputFile& file);
  GzipReader(const GzipReader&) = delete;
  GzipReader& operator=(const GzipReader&) = delete;
  ~GzipReader() { inflateEnd(&stream_); }

  bool is_gzipped() const { return is_gzipped_; }
  /// Returns the offset of the next byte in the unzipped contents.
  std::uint64_t position() const { return position_; }
  /// Returns about how many bytes of the file itself lie before that.
  std::uint64_t position_in_file() const { return is_gzipped_ ? fetched_ : position_; }
  /// Returns how many bytes there were. Reading to the end also verifies the checksum.
  std::size_t read(void* target, std::size_t bytes);
  /// Moves forwards to `offset`, or to the end if that comes first.
  void skip_to(std::uint64_t offset);

 private:
  bool starts_member(std::uint64_t offset) const;
  void refill();

  const InputFile& file_;
  BlockReader blocks_{file_};  ///< It reads a file that is not gzipped.
  bool is_gzipped_;
  z_stream stream_{};
  std::vector<std::uint8_t> input_;
  std::uint64_t fetched_ = 0;  ///< This many bytes of the file have gone into `input_`.
  std::uint64_t position_ = 0;
  bool ended_ = false;
};

}  // namespace roundel::data
