// Data types and shapes: their sizes and their names.
#include "roundel/tensor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "roundel/errors.hpp"

namespace roundel {
namespace {

struct TypeInfo {
  const char* name;
  std::size_t size;
};

const TypeInfo& info_of(DataType type) {
  static constexpr std::array<TypeInfo, 13> table{{{"bool", 1},
                                                   {"int8", 1},
                                                   {"uint8", 1},
                                                   {"int16", 2},
                                                   {"uint16", 2},
                                                   {"int32", 4},
                                                   {"uint32", 4},
                                                   {"int64", 8},
                                                   {"uint64", 8},
                                                   {"float16", 2},
                                                   {"bfloat16", 2},
                                                   {"float32", 4},
                                                   {"float64", 8}}};
  const auto index = static_cast<std::size_t>(type);
  if (index >= table.size()) throw UsageError(fmt::format("{} is not a DataType", index));
  return table[index];
}

}  // namespace

std::size_t size_of(DataType type) { return info_of(type).size; }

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

std::string to_string(DataType type) { return info_of(type).name; }

std::string to_string(Reduction reduction) {
  static constexpr std::array names{"sum",     "average",          "min",   "max",
                                    "product", "weighted average", "Adasum"};
  const auto index = static_cast<std::size_t>(reduction);
  if (index >= names.size()) throw UsageError(fmt::format("{} is not a Reduction", index));
  return names[index];
}

std::string to_string(Compression compression) {
  static constexpr std::array names{"none", "fp16", "bf16", "powersgd"};
  const auto index = static_cast<std::size_t>(compression);
  if (index >= names.size()) throw UsageError(fmt::format("{} is not a Compression", index));
  return names[index];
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
