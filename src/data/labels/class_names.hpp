// Numbers the classes of a data set whose labels are text.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::data {

/// Reads 7 and 007, and also 7.0 and 7.0e+00, as Python writes a whole float.
std::optional<std::int64_t> whole_number(std::string_view text);

struct NumberedClasses {
  std::vector<std::string> names;
  std::vector<std::int32_t> labels;  ///< There is one for each text that was given.
};

/// Sorts the names as ImageFolder does, or by value if all are whole numbers. Texts that differ
/// only in how accents are composed, or in how a number is written, are one class. Throws
/// InputError, naming `source`, if there are too many.
NumberedClasses number_classes(const std::string& source, std::span<const std::string_view> texts);

/// Splits a list such as "cat; dog" or Python's "['cat', 'dog']", and leaves out empty items.
std::vector<std::string_view> split_list(std::string_view list, char separator);

/// Returns the first of a bar, a semicolon, a comma and a line break that any of the lists holds,
/// or else a space.
char list_separator(std::span<const std::string_view> lists);

}  // namespace roundel::data
