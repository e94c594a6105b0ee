// Reads a file from start to end, and unzips it on the way if it is gzipped.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "data/formats/files.hpp"

struct z_stream_s;

namespace roundel::data {

/// Feeds zlib's inflate() from an InputFile, because gzread() cannot retry a failed read and
/// libarchive does not verify gzip's checksum. The file must outlive the reader. Failures are
/// InputErrors or SystemErrors.
class GzipReader {
 public:
  explicit GzipReader(const InputFile& file);

  bool is_gzipped() const { return stream_ != nullptr; }
  /// Returns the offset of the next byte in the unzipped contents.
  std::uint64_t position() const { return position_; }
  /// Returns how many bytes there were. Reading to the end also verifies the checksum.
  std::size_t read(void* target, std::size_t bytes);
  /// Moves forwards to `offset`, or to the end if that comes first.
  void skip_to(std::uint64_t offset);

 private:
  bool starts_member(std::uint64_t offset) const;
  void refill();

  const InputFile& file_;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> stream_;
  std::vector<std::uint8_t> input_;
  std::uint64_t fetched_ = 0;  ///< This many bytes of the file have gone into `input_`.
  std::uint64_t position_ = 0;
  bool ended_ = false;
};

}  // namespace roundel::data
