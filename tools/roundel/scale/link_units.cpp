#include "roundel/scale/link_units.hpp"

#include <charconv>
#include <map>

#include "data/formats/text_file.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {
namespace {

struct Quantity {
  double number = -1;
  std::string unit;
};

Quantity split_quantity(std::string_view text) {
  text = data::trimmed(text);
  Quantity quantity;
  const char* end = text.data() + text.size();
  quantity.unit = data::trimmed({std::from_chars(text.data(), end, quantity.number).ptr, end});
  if (!(quantity.number < 1e15)) quantity.number = -1;
  return quantity;
}

}  // namespace

double parse_rate(const std::string& flag, const std::string& text) {
  const Quantity rate = split_quantity(text);
  const std::map<std::string, double> prefixes{{"k", 1e3},    {"m", 1e6},     {"g", 1e9},
                                               {"t", 1e12},   {"ki", 0x1p10}, {"mi", 0x1p20},
                                               {"gi", 0x1p30}};
  // Only its case tells a byte from a bit, so "gb/s", which may mean either, is refused.
  const std::map<std::string, double> units{{"B/s", 1},     {"Bps", 1},     {"bit/s", 0.125},
                                            {"bit", 0.125}, {"b/s", 0.125}, {"bps", 0.125},
                                            {"bE", 0.125}};
  const std::size_t cut = std::min(rate.unit.find_first_of("bB"), rate.unit.size());
  const auto prefix = prefixes.find(data::lower_case(rate.unit.substr(0, cut)));
  const auto unit = units.find(rate.unit.substr(cut));
  const bool is_unclear = rate.unit.ends_with("b/s") && rate.unit == data::lower_case(rate.unit);
  if (rate.number < 1e-6 || prefix == prefixes.end() || unit == units.end() || is_unclear) {
    throw data::InputError(flag,
                           data::quoted_excerpt(text) + " is not a rate such as 1Gbit/s or 10GB/s");
  }
  return rate.number * prefix->second * unit->second;
}

double parse_latency(const std::string& flag, const std::string& text) {
  const Quantity time = split_quantity(text);
  const std::map<std::string, double> units{{"ns", 1e-6},      {"us", 1e-3}, {"\u00B5s", 1e-3},
                                            {"\u03BCs", 1e-3}, {"ms", 1},    {"s", 1e3}};
  if (time.number == 0 && time.unit.empty()) return 0;
  const auto unit = units.find(time.unit);
  if (time.number < 0 || unit == units.end()) {
    throw data::InputError(flag, data::quoted_excerpt(text) + " is not a time such as 50us or 2ms");
  }
  return time.number * unit->second;
}

}  // namespace roundel::tool
