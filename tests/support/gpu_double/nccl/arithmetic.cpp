#include "support/gpu_double/nccl/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/float16.hpp"
#include "support/gpu_double/device_work.hpp"

namespace roundel::gpu_double {
namespace {

template <class Element>
Element combine(Element one, Element other, ncclRedOp_t operation) {
  if constexpr (std::is_integral_v<Element>) {
    if (operation == ncclMin) return std::min(one, other);
    if (operation == ncclMax) return std::max(one, other);
    const auto wrapping = [](Element value) { return static_cast<std::uint64_t>(value); };
    return static_cast<Element>(operation == ncclProd ? wrapping(one) * wrapping(other)
                                                      : wrapping(one) + wrapping(other));
  } else {
    using Wide = std::conditional_t<sizeof(Element) == 8, double, float>;
    const auto first = static_cast<Wide>(one);
    const auto second = static_cast<Wide>(other);
    if (operation == ncclMin) return Element(std::fmin(first, second));
    if (operation == ncclMax) return Element(std::fmax(first, second));
    return Element(operation == ncclProd ? first * second : first + second);
  }
}

template <class Element>
void reduce_as(const std::vector<std::string>& inputs, ncclRedOp_t operation, std::byte* output) {
  const std::size_t ranks = inputs.size();
  for (std::size_t at = 0; at < inputs[0].size(); at += sizeof(Element)) {
    Element total{};
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      Element value;
      std::memcpy(&value, inputs[rank].data() + at, sizeof value);
      if constexpr (!std::is_integral_v<Element>) {
        using Wide = std::conditional_t<sizeof(Element) == 8, double, float>;
        if (operation == ncclAvg) value = combine(value, Element(Wide{1} / ranks), ncclProd);
      }
      total = rank == 0 ? value : combine(total, value, operation);
    }
    if constexpr (std::is_integral_v<Element>) {
      if (operation == ncclAvg) total /= static_cast<Element>(ranks);
    }
    std::memcpy(output + at, &total, sizeof total);
  }
}

struct Type {
  const char* name;
  std::size_t size;
  void (*reduce)(const std::vector<std::string>&, ncclRedOp_t, std::byte*);
};

template <class Element>
constexpr Type type_of(const char* name) {
  return {name, sizeof(Element), reduce_as<Element>};
}

const Type& look_up(ncclDataType_t type) {
  static constexpr std::array types{
      type_of<std::int8_t>("int8"),   type_of<std::uint8_t>("uint8"),
      type_of<std::int32_t>("int32"), type_of<std::uint32_t>("uint32"),
      type_of<std::int64_t>("int64"), type_of<std::uint64_t>("uint64"),
      type_of<Float16>("float16"),    type_of<float>("float32"),
      type_of<double>("float64"),     type_of<BFloat16>("bfloat16")};
  if (type >= types.size()) violation("NCCL type " + std::to_string(type) + " is not simulated");
  return types[type];
}

}  // namespace

std::size_t size_of(ncclDataType_t type) { return look_up(type).size; }
std::string name_of(ncclDataType_t type) { return look_up(type).name; }

std::string name_of(ncclRedOp_t operation) {
  static constexpr std::array names{"sum", "product", "max", "min", "average"};
  if (operation >= names.size()) {
    violation("NCCL operator " + std::to_string(operation) + " is not simulated");
  }
  return names[operation];
}

void reduce(const std::vector<std::string>& inputs, ncclDataType_t type, ncclRedOp_t operation,
            std::byte* output) {
  look_up(type).reduce(inputs, operation, output);
}

}  // namespace roundel::gpu_double
