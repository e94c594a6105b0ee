// Reads numbers as spreadsheets write them, with a decimal point or comma and marks for thousands.
#pragma once

#include <optional>
#include <string_view>

namespace roundel::data {

/// A cell's value under each convention. "1,5" has only one value, but "1,500" has two.
struct CellNumber {
  std::optional<double> with_point;
  std::optional<double> with_comma;

  explicit CellNumber(std::string_view cell);

  /// Infinity and NaN do not count.
  bool is_number() const { return with_point || with_comma; }
  bool is_ambiguous() const { return with_point && with_comma && with_point != with_comma; }
  /// Prefers the decimal point, and gives 0 for a cell that is no number.
  double value() const { return with_point.value_or(with_comma.value_or(0)); }
};

/// Reads a cell that says whether a class applies: a number, or the likes of TRUE, no and x.
std::optional<double> indicator_value(std::string_view cell);

}  // namespace roundel::data
