// Presents several tensors as one run of bytes, so that the host can fuse them without a copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <vector>

#include "base/arithmetic.hpp"

namespace roundel {

class Segments {
 public:
  void clear() {
    segments_.clear();
    bytes_ = 0;
  }

  void add(void* data, std::size_t bytes) {
    if (bytes == 0) return;
    segments_.push_back({static_cast<std::byte*>(data), {bytes_, bytes_ + bytes}});
    bytes_ += bytes;
  }

  Range all() const { return {0, bytes_}; }

  /// Calls `visit(address, part)` for each contiguous part of `range`.
  template <class Visit>
  void for_each(Range range, Visit visit) const {
    if (range.size() == 0) return;
    auto segment = std::partition_point(segments_.begin(), segments_.end(), [&](const Segment& s) {
      return s.range.end <= range.begin;
    });
    for (; segment != segments_.end() && segment->range.begin < range.end; ++segment) {
      const Range part{std::max(range.begin, segment->range.begin),
                       std::min(range.end, segment->range.end)};
      visit(segment->data + (part.begin - segment->range.begin), part);
    }
  }

  /// Copies `range` to the start of `buffer`. The tensors must be in host memory.
  void pack(Range range, std::byte* buffer) const {
    for_each(range, [&](const std::byte* data, Range part) {
      std::memcpy(buffer + (part.begin - range.begin), data, part.size());
    });
  }

  /// Copies the start of `buffer` to `range`. The tensors must be in host memory.
  void unpack(const std::byte* buffer, Range range) const {
    for_each(range, [&](std::byte* data, Range part) {
      std::memcpy(data, buffer + (part.begin - range.begin), part.size());
    });
  }

 private:
  struct Segment {
    std::byte* data;
    Range range;
  };

  std::vector<Segment> segments_;
  std::size_t bytes_ = 0;
};

}  // namespace roundel
