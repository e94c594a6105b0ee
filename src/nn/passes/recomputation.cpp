// Recomputes cheap outputs in the backward pass, so that they need not be stored.
#include <utility>

#include "nn/passes/passes.hpp"

namespace roundel::nn {

void plan_recomputation(Program& program) {
  std::vector<Stage>& stages = program.stages;
  const auto source_of = [&](const Stage& stage) {
    return program.values[stage.inputs.front().index].stage;
  };
  const auto input_is_recomputed = [&](const Stage& stage) {
    const int source = source_of(stage);
    return source != ProgramValue::no_stage && stages[source].plan.recomputes_output;
  };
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

}  // namespace roundel::nn
