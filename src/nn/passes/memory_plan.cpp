// Gives every activation, gradient and saved value a place in one arena, for as long as it is used.
#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>

#include "nn/passes/passes.hpp"

namespace roundel::nn {
namespace {

/// Tensors, and the operands that are to point at each.
class Placement {
 public:
  std::size_t add(std::size_t bytes) {
    lifetimes_.push_back({bytes, std::numeric_limits<std::size_t>::max(), 0});
    return lifetimes_.size() - 1;
  }
  /// An operand without a moment points at the tensor but does not keep it alive.
  void use(std::size_t tensor, Activations& operand, std::optional<std::size_t> moment) {
    operands_.emplace_back(&operand, tensor);
    if (!moment) return;
    Lifetime& lifetime = lifetimes_[tensor];
    lifetime.first = std::min(lifetime.first, *moment);
    lifetime.last = std::max(lifetime.last, *moment);
  }
  std::size_t bytes_of(std::size_t tensor) const { return lifetimes_[tensor].bytes; }

  Buffer<std::byte> allocate(DeviceMemory& memory) const {
    const MemoryPlan plan = plan_memory(lifetimes_);
    Buffer<std::byte> arena = memory.allocate<std::byte>(plan.bytes);
    for (const auto& [operand, tensor] : operands_) {
      *operand = arena.span().slice(plan.offsets[tensor], bytes_of(tensor));
    }
    return arena;
  }

 private:
  std::vector<Lifetime> lifetimes_;
  std::vector<std::pair<Activations*, std::size_t>> operands_;
};

/// The tensors of one value. The first two differ if it is computed twice.
struct ValueTensors {
  std::size_t forward, backward, gradient;
};

void place_stage(Placement& placement, Stage& stage, const std::vector<ValueTensors>& tensors) {
  const Moments& at = stage.at;
  const auto in_backward_if = [&](bool saved) {
    return saved && stage.requires_grad ? std::optional(at.backward) : std::nullopt;
  };
  const std::size_t saved = placement.add(stage.plan.saved_bytes);
  const std::size_t saved_again = at.rerun ? placement.add(stage.plan.saved_bytes) : saved;
  placement.use(saved, stage.forward.saved, at.forward);
  placement.use(saved_again, stage.rerun.saved, at.rerun);
  placement.use(saved_again, stage.backward.saved, in_backward_if(true));
  for (const auto& [operands, moment] : {std::pair{&stage.forward, std::optional(at.forward)},
                                         {&stage.rerun, at.rerun},
                                         {&stage.backward, in_backward_if(true)}}) {
    operands->inputs = operands->input_gradients = std::vector<Activations>(stage.inputs.size());
    operands->outputs = operands->output_gradients = std::vector<Activations>(stage.outputs.size());
    if (!moment || stage.plan.scratch_bytes == 0) continue;
    if (stage.plan.fuses_loss && operands == &stage.backward) continue;
    const std::size_t scratch = placement.add(stage.plan.scratch_bytes);
    placement.use(scratch, operands->scratch, moment);
    if (stage.plan.fuses_loss) placement.use(scratch, stage.backward.scratch, moment);
  }
  for (std::size_t port = 0; port < stage.outputs.size(); ++port) {
    const ValueTensors& own = tensors[stage.outputs[port]];
    placement.use(own.forward, stage.forward.outputs[port], at.forward);
    placement.use(own.backward, stage.rerun.outputs[port], at.rerun);
    placement.use(own.backward, stage.backward.outputs[port],
                  in_backward_if(stage.plan.saves_output));
    placement.use(own.gradient, stage.backward.output_gradients[port], at.backward);
  }
  for (std::size_t port = 0; port < stage.inputs.size(); ++port) {
    const auto [index, accumulates] = stage.inputs[port];
    const ValueTensors& source = tensors[index];
    placement.use(source.forward, stage.forward.inputs[port], at.forward);
    placement.use(source.backward, stage.rerun.inputs[port], at.rerun);
    placement.use(stage.plan.fuses_loss ? source.forward : source.backward,
                  stage.backward.inputs[port], in_backward_if(stage.saves_input(port)));
    placement.use(
        accumulates ? placement.add(placement.bytes_of(source.gradient)) : source.gradient,
        stage.backward.input_gradients[port], at.backward);
  }
}

}  // namespace

Buffer<std::byte> place_activations(
    Backend& backend, Program& program, int capacity,
    const std::function<ParameterCopies(const ParameterUse&)>& copies_of) {
  Placement placement;
  std::vector<ValueTensors> tensors;
  for (ProgramValue& value : program.values) {
    const bool is_input = value.stage == ProgramValue::no_stage;
    const Stage* source = is_input ? nullptr : &program.stages[value.stage];
    // Tokens are in Operands::tokens.
    const bool is_stored =
        value.type.dtype != DType::int32 && (is_input || !source->plan.fuses_loss);
    const std::size_t bytes =
        is_stored ? backend.tensors().bytes(value.type.extent(), capacity) : 0;
    const std::size_t data = placement.add(bytes);
    const bool recomputed = !is_input && (source->plan.recomputes_output || source->is_rerun);
    tensors.push_back({data, recomputed ? placement.add(bytes) : data,
                       placement.add(value.requires_grad ? bytes : 0)});
    placement.use(data, value.data, is_input ? 0 : value.stage + 1);
    placement.use(tensors.back().gradient, value.gradient, std::nullopt);
  }
  const std::size_t loss = program.loss_moment();
  for (const std::size_t output : program.outputs) {
    placement.use(tensors[output].forward, program.values[output].data, loss);
    placement.use(tensors[output].gradient, program.values[output].gradient, loss);
  }
  for (BlockWindow& window : program.windows) {
    const std::size_t tensor = placement.add(window.lifetime.bytes);
    placement.use(tensor, window.memory, window.lifetime.first);
    placement.use(tensor, window.memory, window.lifetime.last);
  }
  for (Stage& stage : program.stages) {
    const Moments& at = stage.at;
    place_stage(placement, stage, tensors);
    for (ParameterUse& use : stage.parameters) {
      const ParameterCopies copies = copies_of(use);
      if (copies.value_bytes + copies.gradient_bytes == 0) continue;
      placement.use(placement.add(copies.value_bytes), use.forward_copy, at.forward);
      if (at.rerun) placement.use(placement.add(copies.value_bytes), use.rerun_copy, at.rerun);
      if (!stage.requires_grad) continue;
      placement.use(placement.add(copies.value_bytes), use.backward_copy, at.backward);
      placement.use(placement.add(copies.gradient_bytes), use.gradient_copy, at.backward);
    }
  }
  return placement.allocate(backend.memory());
}

// The largest tensor goes first, and each takes the lowest gap that is free for its whole life.
MemoryPlan plan_memory(const std::vector<Lifetime>& tensors) {
  std::vector<std::size_t> by_size(tensors.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::stable_sort(by_size.begin(), by_size.end(), [&](std::size_t left, std::size_t right) {
    return tensors[left].bytes > tensors[right].bytes;
  });

  MemoryPlan plan{std::vector<std::size_t>(tensors.size())};
  std::vector<std::size_t> placed;  // By offset.
  for (const std::size_t index : by_size) {
    const Lifetime& tensor = tensors[index];
    std::size_t offset = 0;
    for (const std::size_t other : placed) {
      if (tensors[other].last < tensor.first || tensor.last < tensors[other].first) continue;
      if (offset + tensor.bytes <= plan.offsets[other]) break;
      offset = std::max(offset, align_up(plan.offsets[other] + tensors[other].bytes));
    }
    plan.offsets[index] = offset;
    plan.bytes = std::max(plan.bytes, offset + tensor.bytes);
    const auto above = [&](std::size_t other) { return plan.offsets[other] > offset; };
    placed.insert(std::find_if(placed.begin(), placed.end(), above), index);
  }
  return plan;
}

}  // namespace roundel::nn
