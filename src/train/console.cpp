#include "train/console.hpp"

#include <cstdio>

#include "data/printable.hpp"

namespace roundel::train {

void print_line(const std::string& text) {
  std::puts(data::printable(text).c_str());
  std::fflush(stdout);
}

void warn(const Context& context, const std::string& message) {
  context.log(LogLevel::warning, data::printable(message));
}

}  // namespace roundel::train
