// Figures and names as `report` and `scale` show them.
#pragma once

#include <string>
#include <string_view>

#include "data/formats/printable.hpp"

namespace roundel::tool {

/// Three digits or all the whole ones, with commas between thousands. A dash if it is absent.
std::string figure(double value);
/// The same, always with its sign.
std::string signed_figure(double value);
/// "1 rank", "1,024 ranks".
std::string counted(double count, std::string_view noun);

using data::printable;

/// Safe between tags and in a quoted attribute.
std::string html_text(std::string_view text);

}  // namespace roundel::tool
