// Runs a parsed template.
#pragma once

#include <map>

#include "data/jinja/parser.hpp"

namespace roundel::data::jinja {

using Variables = std::map<std::string, Value>;

/// Throws Error. Several threads may render one tree.
std::string render(const Node& root, const Variables& globals);

}  // namespace roundel::data::jinja
