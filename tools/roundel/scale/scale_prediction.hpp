// Turns measured runs into predictions: which run to replay, and what its flags mean for a link.
#pragma once

#include <string>
#include <vector>

#include "roundel/scale/step_simulation.hpp"

namespace roundel::tool {

struct Prediction {
  int nodes = 0;
  int ranks = 0;
  double global_batch = 0;
  double samples_per_s = 0;
  SimulatedStep step;
};

struct Forecast {
  Cluster cluster;  ///< But for its nodes.
  int base_ranks = 0;
  std::vector<Prediction> predictions;
  std::vector<std::string> caveats;
};

/// `runs` have finished, and go up in ranks. Each rank keeps its batch. With 0 ranks a node,
/// `cluster` gets as many as were measured on one. Throws InputError.
Forecast forecast(const std::vector<RunRecord>& runs, Cluster cluster,
                  const std::vector<int>& nodes);

}  // namespace roundel::tool
