#include "nn/passes/stages.hpp"

#include <algorithm>
#include <limits>
#include <optional>

#include "nn/ops/own_operator.hpp"
#include "nn/ops/sequence_layers.hpp"
#include "nn/passes/memory_plan.hpp"

namespace roundel::nn {
namespace {

/// Tensors, and the operands that are to point at each.
class Placement {
 public:
  std::size_t add(std::size_t bytes) {
    lifetimes_.push_back({bytes, std::numeric_limits<std::size_t>::max(), 0});
    return lifetimes_.size() - 1;
  }
  /// Without a moment the operand keeps nothing alive.
  void use(std::size_t tensor, Activations& operand, std::optional<std::size_t> moment) {
    operands_.emplace_back(&operand, tensor);
    if (!moment) return;
    Lifetime& lifetime = lifetimes_[tensor];
    lifetime.first = std::min(lifetime.first, *moment);
    lifetime.last = std::max(lifetime.last, *moment);
  }
  std::size_t bytes_of(std::size_t tensor) const { return lifetimes_[tensor].bytes; }

  Buffer<std::byte> allocate(Kernels& kernels) const {
    const MemoryPlan plan = plan_memory(lifetimes_);
    Buffer<std::byte> arena = kernels.allocate<std::byte>(plan.bytes);
    for (const auto& [operand, tensor] : operands_) {
      *operand = arena.span().slice(plan.offsets[tensor], bytes_of(tensor));
    }
    return arena;
  }

 private:
  std::vector<Lifetime> lifetimes_;
  std::vector<std::pair<Activations*, std::size_t>> operands_;
};

Plan plan_operator(Kernels& kernels, const PlanRequest& request) {
  const Node& node = request.node();
  if (std::holds_alternative<Own>(node.layer))
    return {std::make_unique<OwnOperator>(kernels, node)};
  return is_on_sequences(node.layer) ? plan_sequence_layer(kernels, request)
                                     : kernels.plan(request);
}

void mark_shared_gradients(std::vector<Stage>& stages) {
  std::vector<bool> written(stages.size());
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    for (Stage::Input& input : stage->inputs) {
      if (input.stage == Stage::Input::graph_input || !stages[input.stage].learns) continue;
      input.adds_gradient = written[input.stage];
      written[input.stage] = true;
    }
  }
}

/// A value is made again for the last stage that rereads it, and then serves the others too.
void mark_repeats(std::vector<Stage>& stages) {
  const auto source_repeats = [&](const Stage& stage) {
    const int source = stage.inputs.front().stage;
    return source != Stage::Input::graph_input && stages[source].plan.repeats;
  };
  // What a value is made again from must have been kept.
  for (Stage& stage : stages) stage.plan.repeats = stage.plan.repeats && !source_repeats(stage);
  std::vector<bool> repeated(stages.size());
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    if (!stage->learns || !stage->plan.rereads_input || !source_repeats(*stage)) continue;
    stage->repeats_input = !repeated[stage->inputs.front().stage];
    repeated[stage->inputs.front().stage] = true;
  }
}

}  // namespace

std::vector<Stage> plan_stages(Kernels& kernels, const Graph& graph, int capacity, bool trains) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<Stage> stages;
  std::vector<int> stage_of_node;
  const auto stage_of = [&](const Value& value) {
    return value.node == Value::graph_input ? Stage::Input::graph_input : stage_of_node[value.node];
  };
  const auto learns = [&](int stage) {
    return stage != Stage::Input::graph_input && stages[stage].learns;
  };
  std::size_t parameter = 0;
  while (stage_of_node.size() < nodes.size()) {
    const std::size_t first = stage_of_node.size();
    const int number = static_cast<int>(stages.size());
    Stage stage;
    const PlanRequest request{nodes, first, capacity, learns(stage_of(nodes[first].sources[0]))};
    stage.plan = plan_operator(kernels, request);
    stage.first_parameter = parameter;
    for (std::size_t index = first; index < first + stage.plan.node_count; ++index) {
      const Node& node = nodes[index];
      if (node.readers == 0 && index + 1 < nodes.size()) {
        throw ShapeError("nothing reads the output of layer " + std::to_string(index));
      }
      for (const Value& source : node.sources) {
        if (stage_of(source) == number) continue;
        stage.inputs.push_back({stage_of(source)});
        stage.learns = stage.learns || learns(stage_of(source));
      }
      stage.output = node.output;
      stage.parameter_count += node.parameter_count;
      stage_of_node.push_back(number);
    }
    stage.learns = stage.learns || (trains && stage.parameter_count > 0);
    parameter += stage.parameter_count;
    stages.push_back(std::move(stage));
  }
  mark_shared_gradients(stages);
  mark_repeats(stages);
  return stages;
}

// The input is imported at moment 0 and stage i runs forward at moment i + 1. Then comes the loss,
// and then the stages run backward.
Buffer<std::byte> place_activations(Kernels& kernels, std::vector<Stage>& stages,
                                    const Extent& input, int capacity) {
  struct Tensors {
    std::size_t output, reread_output, gradient;
  };
  const std::size_t loss = stages.size() + 1;
  Placement placement;
  const std::size_t imported = placement.add(kernels.activation_bytes(input, capacity));
  const Tensors outside{imported, imported, placement.add(0)};
  std::vector<Tensors> all;
  for (Stage& stage : stages) {
    const std::size_t bytes = kernels.activation_bytes(stage.output, capacity);
    const std::size_t output = placement.add(bytes);
    const Tensors own =
        all.emplace_back(Tensors{output, stage.plan.repeats ? placement.add(bytes) : output,
                                 placement.add(stage.learns ? bytes : 0)});
    const std::size_t forward = all.size();
    const std::size_t backward = 2 * loss - forward;
    const auto if_needed = [&](bool needed) {
      return needed && stage.learns ? std::optional(backward) : std::nullopt;
    };
    const std::size_t saved = placement.add(stage.plan.saved_bytes);
    placement.use(output, stage.forward.output, forward);
    placement.use(saved, stage.forward.saved, forward);
    placement.use(own.reread_output, stage.backward.output, if_needed(stage.plan.rereads_output));
    placement.use(saved, stage.backward.saved, if_needed(true));
    placement.use(own.gradient, stage.backward.output_gradient, backward);

    for (Operands* operands : {&stage.forward, &stage.backward}) {
      operands->inputs.resize(stage.inputs.size());
      operands->input_gradients.resize(stage.inputs.size());
    }
    for (std::size_t index = 0; index < stage.inputs.size(); ++index) {
      const auto [number, adds_gradient] = stage.inputs[index];
      const Tensors& source = number == Stage::Input::graph_input ? outside : all[number];
      placement.use(source.output, stage.forward.inputs[index], forward);
      placement.use(source.reread_output, stage.backward.inputs[index],
                    if_needed(index == 0 && stage.plan.rereads_input));
      placement.use(
          adds_gradient ? placement.add(placement.bytes_of(source.gradient)) : source.gradient,
          stage.backward.input_gradients[index], backward);
    }
  }
  placement.use(all.back().output, stages.back().forward.output, loss);
  placement.use(all.back().gradient, stages.back().backward.output_gradient, loss);
  return placement.allocate(kernels);
}

}  // namespace roundel::nn
