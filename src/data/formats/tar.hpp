// Walks the regular files of a tar archive, gzipped or not.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "data/formats/files.hpp"
#include "data/formats/gzip.hpp"

namespace roundel::data {

struct TarMember {
  std::string name;
  std::uint64_t offset = 0;  ///< Of its contents, in the archive once unzipped.
  std::uint64_t bytes = 0;
};

/// Reads ustar, GNU and pax archives. The file must outlive it. Failures are InputErrors.
class TarReader {
 public:
  explicit TarReader(const InputFile& file) : file_(file), stream_(file) {}

  bool is_gzipped() const { return stream_.is_gzipped(); }
  std::optional<TarMember> next();
  /// The contents of the member that next() gave last. May be called once.
  std::string contents(const TarMember& member);

 private:
  /// Returns how many bytes there were. Offsets never go back.
  std::size_t read_at(std::uint64_t offset, char* target, std::size_t bytes);
  [[noreturn]] void fail(std::uint64_t offset, const std::string& cause) const;

  const InputFile& file_;
  GzipReader stream_;
  std::uint64_t next_header_ = 0;
  std::string last_name_;
};

}  // namespace roundel::data
