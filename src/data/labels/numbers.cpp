#include "data/labels/numbers.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

bool take_any_of(std::string_view& text, std::initializer_list<std::string_view> marks) {
  for (const std::string_view mark : marks) {
    if (!text.starts_with(mark)) continue;
    text.remove_prefix(mark.size());
    return true;
  }
  return false;
}

std::optional<double> read_number(std::string_view cell, std::string_view decimal,
                                  std::string_view thousands) {
  std::string plain = take_any_of(cell, {"-", "\u2212"}) ? "-" : "";
  if (plain.empty()) take_any_of(cell, {"+"});
  const std::string_view lead = take_digits(cell);
  plain += lead;
  const bool may_group = !lead.empty() && lead.size() <= 3 && lead[0] != '0';
  while (may_group && take_any_of(cell, {thousands, " ", "'", "\u2019", "\u00A0", "\u202F"})) {
    const std::string_view group = take_digits(cell);
    if (group.size() != 3) return std::nullopt;
    plain += group;
  }
  if (take_any_of(cell, {decimal})) plain.append(".").append(take_digits(cell));
  if (!cell.empty() && cell[0] != 'e' && cell[0] != 'E') return std::nullopt;
  return to_number<double>(plain.append(cell));
}

}  // namespace

CellNumber::CellNumber(std::string_view cell)
    : with_point(read_number(cell, ".", ",")), with_comma(read_number(cell, ",", ".")) {}

std::optional<double> indicator_value(std::string_view cell) {
  if (cell == "0" || cell == "1") return cell[0] - '0';  // This saves time in a wide table.
  if (const CellNumber number(cell); number.is_number()) {
    // No indicator is in the thousands, so "1,000" is 1.
    const double comma = number.with_comma.value_or(number.value());
    return std::abs(comma) < std::abs(number.value()) ? comma : number.value();
  }
  constexpr std::string_view yes[] = {"true", "yes", "y", "x", "wahr", "vrai", "verdadero"};
  constexpr std::string_view no[] = {"false", "no", "n", "falsch", "faux", "falso"};
  const std::string word = lower_case(cell);
  if (std::ranges::count(yes, word) > 0) return 1;
  if (std::ranges::count(no, word) > 0) return 0;
  return std::nullopt;
}

}  // namespace roundel::data
