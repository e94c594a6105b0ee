// A model with a shared weight, a frozen one, and filters that are stored in the back end's layout.
#pragma once

#include "roundel/train.hpp"

namespace roundel::testing {

inline nn::Graph build_tied(const models::ModelOptions& options) {
  nn::Graph graph(options.input);
  for (const char* name : {"frozen", "first", "second"}) {
    graph.add(nn::Convolution{3, 3}, name);
    graph.apply(nn::ops::activation("tanh"), {graph.tip()});
  }
  graph.add(nn::Flatten{}).add(nn::Linear{options.classes}, "head");
  return graph.share("second.weight", "first.weight").freeze("frozen.*");
}

}  // namespace roundel::testing
