// Cuts a template into tokens, and applies Jinja's rules for white space.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace roundel::data::jinja {

struct Token {
  /// Symbols are the operators, the brackets, and the delimiters of tags without their signs.
  enum class Kind { text, symbol, name, integer, string, end };
  Kind kind;
  std::string text;
  int line;
};

/// Follows trim_blocks and lstrip_blocks, and drops comments and one final newline. Throws Error.
std::vector<Token> tokenize(std::string_view source);

}  // namespace roundel::data::jinja
