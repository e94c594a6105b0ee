// Small graphs that between them have every layer, and every way to fuse layers.
#pragma once

#include <ostream>
#include <vector>

#include "roundel/train/graph.hpp"

namespace roundel::testing {

struct Case {
  const char* name;
  nn::Graph graph;
  int capacity = 5;
};

inline void PrintTo(const Case& tested, std::ostream* out) { *out << tested.name; }

std::vector<Case> cases();

}  // namespace roundel::testing
