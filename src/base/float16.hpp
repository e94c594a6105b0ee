// The two 16-bit float formats. Conversions round to nearest even, and use selects instead of
// branches so that loops over them vectorise.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/portable.hpp"

namespace roundel {

/// Stands in for std::bit_cast, which GPU kernels cannot call.
template <class To, class From>
ROUNDEL_HOST_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

class Float16 {
 public:
  Float16() = default;
  ROUNDEL_HOST_DEVICE explicit Float16(float value) {
    const auto all = bits_as<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7fffffffU;
    // Adding 0.5 makes the processor round to the spacing of subnormal halves, 2^-24.
    const std::uint32_t subnormal =
        bits_as<std::uint32_t>(bits_as<float>(magnitude) + 0.5F) - 0x3f000000U;
    const std::uint32_t normal =
        (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    std::uint32_t result = magnitude < 0x38800000U ? subnormal : normal;
    result = magnitude >= 0x477ff000U ? 0x7c00U : result;
    result = magnitude > 0x7f800000U ? 0x7e00U : result;
    bits_ = static_cast<std::uint16_t>(result | ((all >> 16) & 0x8000U));
  }

  ROUNDEL_HOST_DEVICE explicit operator float() const {
    const std::uint32_t magnitude = bits_ & 0x7fffU;
    const auto subnormal =
        bits_as<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    const std::uint32_t normal =
        (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
    return bits_as<float>((magnitude < 0x400U ? subnormal : normal) | ((bits_ & 0x8000U) << 16));
  }

 private:
  std::uint16_t bits_;
};

class BFloat16 {
 public:
  BFloat16() = default;
  ROUNDEL_HOST_DEVICE explicit BFloat16(float value) {
    const auto all = bits_as<std::uint32_t>(value);
    const std::uint32_t rounded = all + 0x7fffU + ((all >> 16) & 1U);
    const bool is_nan = (all & 0x7fffffffU) > 0x7f800000U;
    bits_ = static_cast<std::uint16_t>((is_nan ? all | 0x400000U : rounded) >> 16);
  }

  ROUNDEL_HOST_DEVICE explicit operator float() const {
    return bits_as<float>(std::uint32_t{bits_} << 16);
  }

 private:
  std::uint16_t bits_;
};

}  // namespace roundel
