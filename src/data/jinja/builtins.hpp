// Filters, tests and methods. An unknown name, or an argument that would be ignored, throws Error.
#pragma once

#include <map>
#include <optional>

#include "data/jinja/value.hpp"

namespace roundel::data::jinja {

/// The arguments of a call, which the callee takes one by one.
struct Arguments {
  /// Takes the next positional argument, or else the named one, or else returns `otherwise`.
  Value take(const std::string& name, const std::optional<Value>& otherwise = std::nullopt);
  /// Throws if an argument of `callee` was not taken.
  void finish(const std::string& callee) const;

  Value::Items positional;
  std::map<std::string, Value> named;
};

Value apply_filter(const std::string& name, const Value& input, Arguments& arguments);
bool apply_test(const std::string& name, const Value& input, Arguments& arguments);
Value call_method(const std::string& name, const Value& object, Arguments& arguments);

}  // namespace roundel::data::jinja
