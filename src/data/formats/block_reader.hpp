// Turns the many small reads of a pass over a file into a few large ones.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

#include "data/formats/files.hpp"

namespace roundel::data {

/// Reads as an InputFile does, for one thread. The file must outlive the reader.
class BlockReader {
 public:
  explicit BlockReader(const InputFile& file) : file_(file) {}

  const std::string& path() const { return file_.path(); }
  std::uint64_t size() const { return file_.size(); }

  void read(std::uint64_t offset, void* target, std::size_t bytes) {
    auto* next = static_cast<char*>(target);
    const std::uint64_t end = offset + bytes;
    while (offset < end) {
      if (offset < start_ || offset >= start_ + block_.size()) {
        if (end - offset >= large_block || end > size()) {
          file_.read(offset, next, end - offset);
          break;
        }
        const bool is_near = offset >= last_end_ && offset - last_end_ <= max_gap;
        block_ = file_.read_up_to(offset, is_near ? large_block : small_block);
        start_ = last_end_ = offset;
      }
      const std::uint64_t count = std::min(end, start_ + block_.size()) - offset;
      std::memcpy(next, block_.data() + (offset - start_), count);
      next += count;
      last_end_ = offset += count;
    }
    last_end_ = end;
  }

 private:
  static constexpr std::uint64_t large_block = 1 << 20;
  static constexpr std::uint64_t small_block = 8 << 10;
  /// Reading through a longer gap takes more time than a request to a disk or a server does.
  static constexpr std::uint64_t max_gap = 128 << 10;

  const InputFile& file_;
  std::string block_;
  std::uint64_t start_ = 0;  ///< This is the offset of `block_`.
  std::uint64_t last_end_ = 0;
};

}  // namespace roundel::data
