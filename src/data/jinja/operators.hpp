// Arithmetic, comparisons, attributes, subscripts and slices. Each throws Error where Python would.
#pragma once

#include "data/jinja/value.hpp"

namespace roundel::data::jinja {

/// Applies any binary operator but `and` and `or`.
Value apply_operator(const std::string& symbol, const Value& left, const Value& right);
Value attribute(const Value& object, const std::string& name);
Value subscript(const Value& object, const Value& key);
/// An omitted bound or step is None.
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace roundel::data::jinja
