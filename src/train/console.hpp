// What the trainer prints. Each line is made printable, since it may hold users' text.
#pragma once

#include <string>

#include "roundel/context.hpp"

namespace roundel::train {

/// Prints one line on standard output.
void print_line(const std::string& text);

void warn(const Context& context, const std::string& message);

}  // namespace roundel::train
