// A temporary file, for data that must be read in any order but can only be unpacked in one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/formats/files.hpp"
#include "data/vision/image.hpp"

namespace roundel::data {

/// It has no name, so it goes when the process does. Any thread may read once writing is over.
/// Failures are SystemErrors, or std::system_errors if the folder is full or forbidden.
class Spool {
 public:
  Spool();

  /// $TMPDIR, or else /var/tmp, which unlike /tmp is never held in memory.
  static std::string folder();

  std::uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  Bytes read(std::uint64_t offset, std::size_t bytes) const;

 private:
  std::string folder_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace roundel::data
