// Data types and shapes: their sizes and their names.
#include "roundel/tensor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "roundel/errors.hpp"

namespace roundel {
namespace {

template <class Table, class Enum>
auto look_up(const Table& table, Enum value, const char* type_name) {
  const auto index = static_cast<std::size_t>(value);
  if (index >= table.size()) throw UsageError(fmt::format("{} is not a {}", index, type_name));
  return table[index];
}

}  // namespace

std::size_t size_of(DataType type) {
  static constexpr std::array<std::size_t, 13> sizes{1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
  return look_up(sizes, type, "DataType");
}

std::size_t element_count(const Shape& shape) {
  // The limit leaves room to multiply the count by any element size.
  constexpr std::int64_t max_count = std::numeric_limits<std::int64_t>::max() / 16;
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t extent) { return extent < 0; })) {
    throw UsageError(fmt::format("shape {} has a negative extent", to_string(shape)));
  }
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count) || count > max_count) {
      throw UsageError(fmt::format("shape {} has too many elements", to_string(shape)));
    }
  }
  return static_cast<std::size_t>(count);
}

std::string to_string(DataType type) {
  static constexpr std::array names{"bool",     "int8",    "uint8",  "int16",  "uint16",
                                    "int32",    "uint32",  "int64",  "uint64", "float16",
                                    "bfloat16", "float32", "float64"};
  return look_up(names, type, "DataType");
}

std::string to_string(Reduction reduction) {
  static constexpr std::array names{"sum",     "average",          "min",   "max",
                                    "product", "weighted average", "Adasum"};
  return look_up(names, reduction, "Reduction");
}

std::string to_string(Compression compression) {
  static constexpr std::array names{"none", "fp16", "bf16", "powersgd"};
  return look_up(names, compression, "Compression");
}

std::string to_string(Memory memory) { return memory == Memory::host ? "host" : "device"; }

std::string to_string(const Shape& shape) {
  std::string extents;
  for (const std::int64_t extent : shape) {
    if (!extents.empty()) extents += ", ";
    extents += std::to_string(extent);
  }
  return fmt::format("[{}]", extents);
}

}  // namespace roundel
