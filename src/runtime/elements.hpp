// Element types as C++ types, and the maths of converting them, for the host and for kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include "base/float16.hpp"
#include "base/portable.hpp"
#include "roundel/options.hpp"
#include "roundel/tensor.hpp"

namespace roundel {

/// A reduction as the collectives take it. Booleans, weighted averages and Adasum have been
/// rewritten in terms of other reductions by then.
struct ReduceRule {
  DataType type;
  Reduction reduction;
  int contributors;  ///< What an average divides by.
  Algorithm algorithm = Algorithm::direct;
  /// Set for a compressed sum, whose partial results are rounded to `type` rather than widened.
  bool stays_narrow = false;
};

/// The type that holds sums of a type without rounding or wrapping early.
template <class T>
using Wide =
    std::conditional_t<std::is_integral_v<T>,
                       std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>,
                       std::conditional_t<std::is_same_v<T, double>, double, float>>;

/// Calls `visit` with a value of the matching C++ type. Booleans are bytes.
template <class Visit>
auto visit_type(DataType type, Visit visit) {
  switch (type) {
    case DataType::boolean:
    case DataType::uint8:
      return visit(std::uint8_t{});
    case DataType::int8:
      return visit(std::int8_t{});
    case DataType::int16:
      return visit(std::int16_t{});
    case DataType::uint16:
      return visit(std::uint16_t{});
    case DataType::int32:
      return visit(std::int32_t{});
    case DataType::uint32:
      return visit(std::uint32_t{});
    case DataType::int64:
      return visit(std::int64_t{});
    case DataType::uint64:
      return visit(std::uint64_t{});
    case DataType::float16:
      return visit(Float16{});
    case DataType::bfloat16:
      return visit(BFloat16{});
    case DataType::float32:
      return visit(float{});
    case DataType::float64:
      return visit(double{});
  }
  throw std::logic_error("unknown element type");
}

inline bool is_float(DataType type) {
  return visit_type(type, [](auto value) { return !std::is_integral_v<decltype(value)>; });
}

inline DataType wide_type(DataType type) {
  return visit_type(type, [](auto value) { return data_type_of<Wide<decltype(value)>>(); });
}

/// Calls `visit` with values of both types, which are equal, or a type and its Wide type.
template <class Visit>
void visit_conversion(DataType from, DataType to, Visit visit) {
  const bool narrows = size_of(to) < size_of(from);
  visit_type(narrows ? to : from, [&](auto element) {
    const Wide<decltype(element)> wide{};
    if (from == to) return visit(element, element);
    return narrows ? visit(wide, element) : visit(element, wide);
  });
}

/// A run of elements to scale and convert. Only floats are scaled. A scale of 0 clears even a NaN.
struct Conversion {
  const std::byte* source;
  std::byte* target;
  std::size_t count;
  double scale = 1;
};

template <class From, class To>
ROUNDEL_HOST_DEVICE void convert_element(const Conversion& run, std::size_t index, int divisor) {
  using Value = Wide<From>;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): these are numbers, not characters.
  auto value = static_cast<Value>(reinterpret_cast<const From*>(run.source)[index]);
  if (divisor != 1) value /= static_cast<Value>(divisor);
  if constexpr (std::is_floating_point_v<Value>) {
    value = run.scale == 0 ? Value{0} : value * static_cast<Value>(run.scale);
  }
  reinterpret_cast<To*>(run.target)[index] = static_cast<To>(value);
}

}  // namespace roundel
