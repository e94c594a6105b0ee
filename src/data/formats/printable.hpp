// Keeps users' text as text when it is shown on a terminal or put into a suggested command.
#pragma once

#include <string>
#include <string_view>

namespace roundel::data {

/// Escapes control characters, line breaks, marks that reorder a line and bytes that are not
/// UTF-8, so that a name can neither forge a line of output nor drive the terminal.
std::string printable(std::string_view text);

/// One printable word that bash reads back as `text`. A plain name stays as it is.
std::string shell_quoted(std::string_view text);

}  // namespace roundel::data
