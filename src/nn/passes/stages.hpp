// Cuts a graph into the operators that a back end runs, and places their activations.
#pragma once

#include <cstddef>
#include <vector>

#include "nn/backend/kernels.hpp"

namespace roundel::nn {

/// One operator, which covers one or more nodes.
struct Stage {
  struct Input {
    static constexpr int graph_input = -1;

    int stage;
    /// A value with several readers gets its gradient from the last. Each other reader writes a
    /// gradient of its own, which is then added to that one.
    bool adds_gradient = false;
  };

  Plan plan;
  Operands forward;
  /// The same, except that a value which is made again lies elsewhere the second time.
  Operands backward;
  bool repeats_input = false;  ///< Its first input is made again just before its backward pass.
  std::vector<Input> inputs;
  Extent output;
  std::size_t first_parameter = 0;
  std::size_t parameter_count = 0;
  bool learns = false;  ///< Whether its output depends on a parameter, and so needs a gradient.
};

/// Unless the network `trains`, no stage learns.
std::vector<Stage> plan_stages(Kernels& kernels, const Graph& graph, int capacity, bool trains);

/// Points the stages' activations, gradients and saved values into the memory that it returns.
Buffer<std::byte> place_activations(Kernels& kernels, std::vector<Stage>& stages,
                                    const Extent& input, int capacity);

}  // namespace roundel::nn
