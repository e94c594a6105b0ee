// Integer helpers for laying out and dividing memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace roundel {

constexpr std::size_t cache_line = 64;

constexpr std::size_t divide_up(std::size_t value, std::size_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::size_t round_up(std::size_t value, std::size_t multiple) {
  return divide_up(value, multiple) * multiple;
}

inline bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(a);
  const auto second = reinterpret_cast<std::uintptr_t>(b);
  return std::max(first, second) < std::min(first + a_bytes, second + b_bytes);
}

/// The half-open interval [begin, end).
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  constexpr std::size_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Piece `index` of a byte range cut every `step` bytes; empty past the end.
constexpr Range piece(Range whole, std::size_t step, std::size_t index) {
  const std::size_t begin = std::min(whole.begin + index * step, whole.end);
  return {begin, std::min(begin + step, whole.end)};
}

/// One owner's share of a byte range. Cuts fall on cache lines, so never inside an element.
constexpr Range share(Range whole, int owners, int owner) {
  const std::size_t step = round_up(divide_up(whole.size(), owners), cache_line);
  return piece(whole, step, owner);
}

/// Every owner's share of so many bytes.
inline std::vector<Range> shares_of(std::size_t bytes, int owners) {
  std::vector<Range> shares(owners);
  for (int owner = 0; owner < owners; ++owner) shares[owner] = share({0, bytes}, owners, owner);
  return shares;
}

}  // namespace roundel
