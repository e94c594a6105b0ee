// Recomputes values in the backward pass, so that they need not be stored.
#include <algorithm>
#include <utility>

#include "nn/passes/passes.hpp"

namespace roundel::nn {
namespace {

void recompute_cheap_outputs(Program& program) {
  std::vector<Stage>& stages = program.stages;
  const auto source_of = [&](const Stage& stage) {
    return program.values[stage.inputs.front().index].stage;
  };
  const auto input_is_recomputed = [&](const Stage& stage) {
    const int source = source_of(stage);
    return source != ProgramValue::no_stage && stages[source].plan.recomputes_output;
  };
  // Only a stage's first input can be recomputed for it.
  for (const Stage& stage : stages) {
    for (std::size_t port = 1; port < stage.inputs.size() && stage.saves_input(port); ++port) {
      const int source = program.values[stage.inputs[port].index].stage;
      if (source != ProgramValue::no_stage) stages[source].plan.recomputes_output = false;
    }
  }
  // An output is recomputed from the stage's input, which must therefore have been stored.
  for (Stage& stage : stages) {
    stage.plan.recomputes_output &= stage.requires_grad && !input_is_recomputed(stage);
  }
  // A value is recomputed for the last stage that needs it, and then serves the others too.
  std::vector<char> recomputed(stages.size());
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    if (!stage->requires_grad || !stage->plan.saves_input || !input_is_recomputed(*stage)) continue;
    stage->recomputes_input = std::exchange(recomputed[source_of(*stage)], 1) == 0;
  }
}

/// For each stage, whether a single value carries all that the later stages read.
std::vector<bool> find_ends_of_blocks(const Program& program) {
  std::vector<int> last_readers(program.values.size(), ProgramValue::no_stage);
  const auto count = static_cast<int>(program.stages.size());
  for (int stage = 0; stage < count; ++stage) {
    for (const Use& input : program.stages[stage].inputs) last_readers[input.index] = stage;
  }
  for (const std::size_t output : program.outputs) last_readers[output] = count;
  std::vector<bool> ends(count);
  for (int stage = 0; stage < count; ++stage) {
    int alive = 0;
    for (std::size_t index = 0; index < last_readers.size(); ++index) {
      const ProgramValue& value = program.values[index];
      if (value.type.dtype == DType::floating && value.stage <= stage &&
          last_readers[index] > stage)
        ++alive;
    }
    ends[stage] = alive <= 1 || stage + 1 == count;
  }
  return ends;
}

// A block's last stage keeps its output, which is the next block's input. Any other stage runs
// again just before that one's backward pass, unless nothing would read what it gives.
void recompute_blocks(Program& program) {
  const std::vector<bool> ends = find_ends_of_blocks(program);
  std::vector<bool> is_needed(program.values.size());
  Stage* last = &program.stages.back();
  for (std::size_t index = program.stages.size(); index-- > 0;) {
    Stage& stage = program.stages[index];
    stage.plan.recomputes_output = false;
    if (ends[index]) last = &stage;
    stage.is_rerun =
        !ends[index] &&
        ((stage.requires_grad && stage.plan.saves_output) ||
         std::ranges::any_of(stage.outputs, [&](std::size_t output) { return is_needed[output]; }));
    if (stage.is_rerun) last->reruns_first.insert(last->reruns_first.begin(), index);
    for (std::size_t port = 0; port < stage.inputs.size(); ++port) {
      if (stage.is_rerun || stage.saves_input(port)) is_needed[stage.inputs[port].index] = true;
    }
  }
}

void assign_moments(Program& program) {
  std::vector<Stage>& stages = program.stages;
  std::size_t now = program.loss_moment();
  for (std::size_t index = stages.size(); index-- > 0;) {
    Stage& stage = stages[index];
    for (const std::size_t rerun : stage.reruns_first) stages[rerun].at.rerun = ++now;
    stage.at.forward = index + 1;
    stage.at.backward = stage.plan.fuses_loss ? index + 1 : ++now;
  }
}

}  // namespace

void plan_recomputation(Program& program, Recompute what) {
  what == Recompute::blocks ? recompute_blocks(program) : recompute_cheap_outputs(program);
  assign_moments(program);
}

}  // namespace roundel::nn
