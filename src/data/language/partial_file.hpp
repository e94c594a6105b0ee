// Writes a file that is too large for memory, so that it appears whole or not at all.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "data/formats/files.hpp"

namespace roundel::data {

/// Failures are SystemErrors or std::system_errors.
class PartialFile {
 public:
  /// Until commit(), the file's name is `path` and `ending`.
  explicit PartialFile(std::string path, const std::string& ending = ".partial");
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  std::uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  template <class Value>
  void append_values(std::span<const Value> values) {
    append({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  void overwrite(std::uint64_t offset, std::string_view bytes);
  void commit();

 private:
  std::string path_;
  std::string partial_path_;  ///< It is empty once the file is committed.
  Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace roundel::data
