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

/// Cuts `whole` every `step` bytes and returns chunk `index`, which is empty past the end.
constexpr Range chunk_of(Range whole, std::size_t step, std::size_t index) {
  const std::size_t begin = std::min(whole.begin + index * step, whole.end);
  return {begin, std::min(begin + step, whole.end)};
}

/// Divides `whole` among `owners` and returns one owner's shard. The cuts fall on cache lines, so
/// they never split an element.
constexpr Range shard_of(Range whole, int owners, int owner) {
  const std::size_t step = round_up(divide_up(whole.size(), owners), cache_line);
  return chunk_of(whole, step, owner);
}

/// Returns the shards of a buffer of `bytes`, by owner.
inline std::vector<Range> shards_of(std::size_t bytes, int owners) {
  std::vector<Range> shards(owners);
  for (int owner = 0; owner < owners; ++owner) shards[owner] = shard_of({0, bytes}, owners, owner);
  return shards;
}

}  // namespace roundel
