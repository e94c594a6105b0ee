// Turns a template into a syntax tree.
#pragma once

#include <string_view>

#include "data/jinja/value.hpp"

namespace roundel::data::jinja {

struct Node {
  /// Each comment lists the node's children.
  enum class Kind {
    literal,
    variable,
    list,
    tuple,
    dict,       ///< Keys and values alternate.
    attribute,  ///< The object.
    subscript,  ///< The object and the key.
    slice,      ///< The object, the start, the stop and the step.
    negation,   ///< The operand of `not`.
    binary,     ///< Both operands.
    ternary,    ///< The condition, and the results if it is true and if it is false.
    function,   ///< The arguments.
    method,     ///< The object, and then the arguments. Filters and tests have the same.
    filter,
    test,
    keyword,  ///< The value of a named argument.
    block,    ///< Statements. An expression among them is printed.
    scope,    ///< A block whose variables end with it.
    branch,   ///< Conditions and blocks alternate.
    loop,     ///< The target, the sequence, the filter, the body and the else block.
    set,      ///< The target and the value.
    jump,     ///< This is break or continue.
  };
  bool is_call() const { return kind >= Kind::function && kind <= Kind::test; }

  Kind kind;
  int line;
  std::string name;  ///< Of the variable, attribute, operator, function or argument.
  std::vector<Node> children;
  Value value;
  int depth;
};

/// Throws Error. Filters, tests and methods are looked up only when they run, so a template may use
/// unknown ones in branches that are never taken, as it does for tools.
Node parse(std::string_view source);

}  // namespace roundel::data::jinja
