#include "base/setting_values.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <stdexcept>

#include "base/text.hpp"

namespace roundel {
namespace {

std::string normalised(const std::string& text) {
  constexpr const char* space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string::npos) return {};
  std::string result = text.substr(first, text.find_last_not_of(space) + 1 - first);
  for (char& letter : result) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return result;
}

double parse_quantity(const std::string& text, const std::map<std::string, double>& units,
                      double most, const char* expected) {
  const std::string plain = normalised(text);
  double number = 0;
  const auto [rest, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  const auto unit = units.find(normalised(rest));
  if (error != std::errc{} || unit == units.end() || !(number >= 0)) {
    throw std::invalid_argument(expected);
  }
  if (number * unit->second > most) throw std::invalid_argument("it is too large");
  return std::round(number * unit->second);
}

}  // namespace

std::size_t parse_bytes(const std::string& text) {
  const std::map<std::string, double> units{
      {"", 1},       {"b", 1},        {"kb", 1e3}, {"k", 0x1p10}, {"kib", 0x1p10}, {"mb", 1e6},
      {"m", 0x1p20}, {"mib", 0x1p20}, {"gb", 1e9}, {"g", 0x1p30}, {"gib", 0x1p30}};
  return static_cast<std::size_t>(
      parse_quantity(text, units, 0x1p50, "expected a size such as 64MiB, 500KB or 4096"));
}

std::chrono::milliseconds parse_duration(const std::string& text) {
  constexpr double century = 100 * 365 * 86400e3;  // Still fits a count of nanoseconds.
  const std::map<std::string, double> units{
      {"ms", 1}, {"", 1e3}, {"s", 1e3}, {"m", 60e3}, {"min", 60e3}, {"h", 3600e3}, {"d", 86400e3}};
  return std::chrono::milliseconds(static_cast<long>(
      parse_quantity(text, units, century, "expected a time such as 500ms, 30s, 10m or 2h")));
}

bool parse_switch(const std::string& text) {
  const std::string word = normalised(text);
  if (word == "true" || word == "1" || word == "on" || word == "yes") return true;
  if (word == "false" || word == "0" || word == "off" || word == "no") return false;
  throw std::invalid_argument("expected true or false");
}

std::size_t parse_choice(const std::string& text, const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), normalised(text));
  if (found == choices.end()) {
    throw std::invalid_argument("expected one of " + describe_list(choices, choices.size()));
  }
  return static_cast<std::size_t>(found - choices.begin());
}

}  // namespace roundel
