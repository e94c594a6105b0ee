// Builds a vector from another container, which C++20's ranges cannot do in one expression.
#pragma once

#include <type_traits>
#include <vector>

namespace roundel {

/// Returns `function(item)` for each item, in order.
template <class Items, class Function>
auto map_each(const Items& items, Function function) {
  std::vector<std::decay_t<decltype(function(*items.begin()))>> results;
  results.reserve(items.size());
  for (const auto& item : items) results.push_back(function(item));
  return results;
}

}  // namespace roundel
