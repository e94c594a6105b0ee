// The passes that turn a graph into a Program, in the order in which they run.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"

namespace roundel::nn {

/// A value that exists in memory, which those inside a fused operator do not.
struct ProgramValue {
  static constexpr int no_stage = -1;

  TensorType type;
  int stage = no_stage;  ///< The stage that writes it, unless it is an input of the graph.
  bool requires_grad = false;
  bool is_read = false;  ///< By a stage or by the loss. If not, its gradient is zero.
  /// Where the forward pass has it, and where the backward pass has its gradient.
  Activations data = {};
  Activations gradient = {};
};

/// A value or a parameter that a stage reads.
struct Use {
  std::size_t index;
  /// The last reader writes the gradient. Each other writes one of its own, which is then added.
  bool accumulates = false;
};

struct ParameterUse : Use {
  bool is_first_reader = false;  ///< Its gradient is complete after this stage.
  bool skips_frozen = false;     ///< This and the next are the Plan's.
  bool adds_to_gradients = false;
  /// Memory for the parameter in each pass, if the store must convert it.
  Activations forward_copy = {};
  Activations rerun_copy = {};
  Activations backward_copy = {};
  Activations gradient_copy = {};  ///< Unless the operator can write straight to the store.
};

/// When a stage runs. The inputs are imported at moment 0, and stage i runs forward at moment i
/// + 1. Then comes the loss, and then the stages run backward.
struct Moments {
  std::size_t forward = 0;
  std::optional<std::size_t> rerun = {};
  std::size_t backward = 0;  ///< A stage that fuses the loss does all its work in one moment.
};

/// One operator, which covers one or more nodes.
struct Stage {
  std::string name;  ///< Such as "conv1: convolution + relu".
  Plan plan;
  std::vector<Use> inputs;
  std::vector<std::size_t> outputs;
  std::vector<ParameterUse> parameters;
  int token_rows = TensorType::dense;  ///< The sequence input whose tokens are its rows.
  bool requires_grad = false;
  bool recomputes_input = false;  ///< Its first input is recomputed just before its backward pass.
  bool is_rerun = false;          ///< Its forward pass runs a second time, with `rerun`.
  std::vector<std::size_t> reruns_first = {};  ///< The stages to rerun before its backward pass.
  Moments at;
  Operands forward;
  Operands rerun;
  Operands backward;  ///< These differ, because a recomputed value lies elsewhere the second time.

  bool saves_input(std::size_t port) const {
    return requires_grad && (port == 0 ? plan.saves_input : plan.saves_other_inputs);
  }
};

/// A tensor that is in use from moment `first` to moment `last`, both included.
struct Lifetime {
  std::size_t bytes;
  std::size_t first;
  std::size_t last;
};

/// Room in the arena for a block of sharded parameters, or for its gradients.
struct BlockWindow {
  Lifetime lifetime;
  Activations memory = {};

  DeviceSpan<float> values() const { return {floats(memory), memory.size() / sizeof(float)}; }
};

struct Program {
  std::vector<ProgramValue> values;  ///< The graph's inputs come first.
  std::vector<Stage> stages;
  std::vector<std::size_t> outputs;
  std::vector<BlockWindow> windows;

  std::size_t loss_moment() const { return stages.size() + 1; }
  /// The stage that writes another's first input.
  const Stage& source_of(const Stage& stage) const {
    return stages[values[stage.inputs.front().index].stage];
  }
};

/// Fusion: cuts the graph into stages, with the longest chain that the back end has a kernel for.
Program fuse_ops(Backend& backend, const Graph& graph, int capacity, bool trains);

enum class Recompute : std::uint8_t {
  cheap_ops,  ///< Such as norms.
  blocks,     ///< All that a skip connection spans, which is activation checkpointing.
};

/// Recomputation: chooses where values that are not stored are computed again, and with
/// that the moments of each stage.
void plan_recomputation(Program& program, Recompute what);

/// How much memory a stage needs beside the parameter store's for one parameter.
struct ParameterCopies {
  std::size_t value_bytes;
  std::size_t gradient_bytes;
};

/// The memory plan: points all operands into the one arena that it returns.
Buffer<std::byte> place_activations(
    Backend& backend, Program& program, int capacity,
    const std::function<ParameterCopies(const ParameterUse&)>& copies_of);

struct MemoryPlan {
  std::vector<std::size_t> offsets;  ///< One for each tensor, aligned.
  std::size_t bytes = 0;
};

/// Places tensors so that those alive at the same time never overlap.
MemoryPlan plan_memory(const std::vector<Lifetime>& tensors);

}  // namespace roundel::nn
