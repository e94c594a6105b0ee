// A naive network in double precision and PyTorch's layout, to judge back ends against.
#pragma once

#include <cstdint>
#include <vector>

#include "roundel/train/graph.hpp"

namespace roundel::testing {

struct Samples {
  std::vector<float> values;  ///< Token numbers, for a graph of sequences.
  std::vector<std::int32_t> labels;
  std::vector<std::int64_t> indices;
};

struct Outcome {
  double loss = 0;  ///< Summed over the samples.
  int correct = 0;
  int in_top_five = 0;
  int targets = 0;
  /// Of that sum, for all parameters end to end. For a statistic, the batch's times its samples.
  std::vector<double> gradient;
};

Outcome run_reference(const nn::Graph& graph, const std::vector<double>& weights,
                      const Samples& samples, bool training, std::uint64_t random_key,
                      double label_smoothing = 0);

}  // namespace roundel::testing
