// Lists the regular files of a tar archive, gzipped or not. libarchive parses the headers.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "data/formats/gzip.hpp"

struct archive;

namespace roundel::data {

struct TarMember {
  std::string name;
  std::uint64_t offset = 0;  ///< The contents start here, in the archive once unzipped.
  std::uint64_t bytes = 0;
};

/// Reads ustar, GNU and pax archives. The file must outlive the reader. Failures are InputErrors or
/// SystemErrors.
class TarReader {
 public:
  explicit TarReader(const InputFile& file);
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;

  bool is_gzipped() const { return stream_.is_gzipped(); }
  std::uint64_t position_in_file() const { return stream_.position_in_file(); }
  std::optional<TarMember> next();
  /// Reads the member that next() returned last. It may be called once for each.
  std::string contents(const TarMember& member);

 private:
  std::size_t read_block();
  void check_size_field() const;
  /// Throws the exception that a callback caught, or else an InputError about the last header.
  [[noreturn]] void fail(const std::string& cause) const;

  const InputFile& file_;
  GzipReader stream_;
  std::array<char, 512> block_{};
  std::uint64_t position_ = 0;  ///< libarchive has read or skipped this many bytes.
  std::uint64_t header_offset_ = 0;
  std::string last_name_;
  std::exception_ptr callback_error_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace roundel::data
