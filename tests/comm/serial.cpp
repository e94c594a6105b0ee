#include "comm/serial.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/float16.hpp"

namespace roundel::testing {
namespace {

bool is_signed(DataType type) { return to_string(type).starts_with("int"); }

std::uint64_t bits_of(long double whole) {
  return whole < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(whole))
                   : static_cast<std::uint64_t>(whole);
}

/// The value of the low bits, read as an integer of the given width.
long double wrap(std::uint64_t bits, std::size_t width, bool has_sign) {
  const std::size_t spare = 64 - 8 * width;
  if (has_sign) return static_cast<std::int64_t>(bits << spare) >> spare;
  return bits << spare >> spare;
}

template <class Element, class Wide>
void store(const Values& values, char* bytes) {
  for (const long double value : values) {
    const Element element(static_cast<Wide>(value));
    bytes = static_cast<char*>(std::memcpy(bytes, &element, sizeof element)) + sizeof element;
  }
}

template <class Element, class Wide>
void load(const char* bytes, Values& values) {
  for (long double& value : values) {
    Element element;
    std::memcpy(&element, std::exchange(bytes, bytes + sizeof element), sizeof element);
    value = static_cast<Wide>(element);
  }
}

/// The largest relative error of one rounding.
long double rounding_of(DataType type) {
  if (type == DataType::bfloat16) return 0x1p-8L;
  if (type == DataType::float16) return 0x1p-11L;
  return type == DataType::float32 ? 0x1p-24L : 0x1p-53L;
}

long double reduce_integers(const Values& terms, DataType type, Reduction reduction, int divisor) {
  if (reduction == Reduction::average) {
    const long double mean = std::accumulate(terms.begin(), terms.end(), 0.0L) / divisor;
    return wrap(bits_of(std::trunc(mean)), size_of(type), is_signed(type));
  }
  const bool multiplies = reduction == Reduction::product;
  std::uint64_t total = multiplies ? 1 : 0;
  for (const long double term : terms) {
    total = multiplies ? total * bits_of(term) : total + bits_of(term);
  }
  if (type == DataType::boolean) return total != 0 ? 1 : 0;
  return wrap(total, size_of(type), is_signed(type));
}

}  // namespace

std::vector<DataType> all_types() {
  using enum DataType;
  return {boolean, int8,   uint8,   int16,    uint16,  int32,  uint32,
          int64,   uint64, float16, bfloat16, float32, float64};
}

bool is_floating(DataType type) { return type >= DataType::float16; }

std::vector<Reduction> reductions_of(DataType type) {
  std::vector all{Reduction::sum, Reduction::min, Reduction::max, Reduction::product};
  if (type != DataType::boolean) all.push_back(Reduction::average);
  if (is_floating(type)) all.push_back(Reduction::weighted_average);
  return all;
}

std::string to_bytes(const Values& values, DataType type) {
  const std::size_t width = size_of(type);
  std::string bytes(values.size() * width, '\0');
  if (type == DataType::float16) store<Float16, float>(values, bytes.data());
  if (type == DataType::bfloat16) store<BFloat16, float>(values, bytes.data());
  if (type == DataType::float32) store<float, float>(values, bytes.data());
  if (type == DataType::float64) store<double, double>(values, bytes.data());
  for (std::size_t index = 0; !is_floating(type) && index < values.size(); ++index) {
    const std::uint64_t bits = bits_of(values[index]);
    std::memcpy(&bytes[index * width], &bits, width);
  }
  return bytes;
}

Values from_bytes(const std::string& bytes, DataType type) {
  const std::size_t width = size_of(type);
  const bool has_sign = is_signed(type);
  Values values(bytes.size() / width);
  if (type == DataType::float16) load<Float16, float>(bytes.data(), values);
  if (type == DataType::bfloat16) load<BFloat16, float>(bytes.data(), values);
  if (type == DataType::float32) load<float, float>(bytes.data(), values);
  if (type == DataType::float64) load<double, double>(bytes.data(), values);
  for (std::size_t index = 0; !is_floating(type) && index < values.size(); ++index) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[index * width], width);
    values[index] = wrap(bits, width, has_sign);
  }
  return values;
}

Values random_values(std::mt19937_64& random, std::size_t count, DataType type) {
  // The sum inside an average has 64 bits, so 64-bit values leave it some room.
  const std::size_t width = std::min<std::size_t>(size_of(type), 7);
  const bool has_sign = is_signed(type);
  Values values(count);
  for (long double& value : values) {
    const std::uint64_t bits = random();
    if (is_floating(type)) {
      const long double magnitude = static_cast<long double>(128 + bits % 128) / 128;
      value = magnitude * ((bits & 256) != 0 ? -1 : 1) * ((bits & 512) != 0 ? 0.5L : 1);
      if (type == DataType::float64) value += 0x1p-40L;  // Lost if it passes through a float.
    } else {
      value = type == DataType::boolean ? bits % 2 : wrap(bits, width, has_sign);
    }
  }
  return values;
}

Expected Expected::slice(std::size_t first, std::size_t count) const {
  Expected part(Values(values.data() + first, values.data() + first + count));
  std::copy_n(tolerances.data() + first, count, part.tolerances.data());
  return part;
}

Expected reduce_serially(const std::vector<Values>& parts, DataType type, const ReduceOptions& how,
                         const std::vector<double>& weights, int contributors) {
  const Reduction reduction = how.reduction;
  const int divisor = contributors > 0 ? contributors : static_cast<int>(parts.size());
  const long double total_weight = std::accumulate(weights.begin(), weights.end(), 0.0L);
  const long double rounding = rounding_of(type);
  const long double inner_rounding = std::min(rounding, rounding_of(DataType::float32));
  Expected expected{Values(parts[0].size())};
  Values terms(parts.size());
  for (std::size_t index = 0; index < parts[0].size(); ++index) {
    long double magnitude = 0;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      terms[part] = parts[part][index] * how.prescale;
      if (reduction == Reduction::weighted_average) {
        terms[part] = weights[part] == 0 ? 0 : terms[part] * weights[part] / total_weight;
      }
      magnitude += std::abs(terms[part]);
    }
    long double result = 0;
    if (reduction == Reduction::min) {
      result = *std::min_element(terms.begin(), terms.end());
    } else if (reduction == Reduction::max) {
      result = *std::max_element(terms.begin(), terms.end());
    } else if (!is_floating(type)) {
      result = reduce_integers(terms, type, reduction, divisor);
    } else if (reduction == Reduction::product) {
      result = std::accumulate(terms.begin(), terms.end(), 1.0L, std::multiplies<>());
      magnitude = std::abs(result);
    } else {
      result = std::accumulate(terms.begin(), terms.end(), 0.0L);
      if (reduction == Reduction::average) result /= divisor;
    }
    expected.values[index] = result *= how.postscale;
    if (!is_floating(type)) continue;
    const long double smallest_half = type == DataType::float16 ? 0x1p-25L : 0;
    expected.tolerances[index] = std::max(rounding * std::abs(result), smallest_half) +
                                 24 * inner_rounding * magnitude * std::abs(how.postscale);
  }
  return expected;
}

std::string difference(const Values& actual, const Expected& expected) {
  if (actual.size() != expected.values.size()) {
    return std::to_string(actual.size()) + " elements, not " +
           std::to_string(expected.values.size());
  }
  for (std::size_t index = 0; index < actual.size(); ++index) {
    if (std::abs(actual[index] - expected.values[index]) <= expected.tolerances[index]) continue;
    return "element " + std::to_string(index) + " of " + std::to_string(actual.size()) + " is " +
           std::to_string(actual[index]) + ", not " + std::to_string(expected.values[index]);
  }
  return {};
}

}  // namespace roundel::testing
