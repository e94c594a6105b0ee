// Rotary position embedding (RoPE), of queries or of keys.
#include <cmath>

#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::nn {
namespace {

/// The angles are rounded to floats before their sines are taken, as in Transformers.
std::vector<float> rotation_table(const std::vector<float>& frequencies, int positions) {
  std::vector<float> table;
  for (int position = 0; position < positions; ++position) {
    const auto at = static_cast<float>(position);
    for (const float frequency : frequencies) table.push_back(std::cos(at * frequency));
    for (const float frequency : frequencies) table.push_back(std::sin(at * frequency));
  }
  return table;
}

Plan plan_rotary(const PlanRequest& request) {
  const auto& settings = request.node().attributes<ops::Rotary>();
  const TensorType type = request.node().sources[0].type;
  const std::vector<float> values =
      rotation_table(settings.frequencies, std::max(settings.positions, type.shape[0]));
  DeviceMemory& memory = request.backend.memory();
  const auto table = std::make_shared<Buffer<float>>(memory.allocate<float>(values.size()));
  memory.upload(table->span(), values.data());
  TransformerKernels* kernels = &request.backend.transformer();
  const int head_size = 2 * static_cast<int>(settings.frequencies.size());
  return plan_unary([=](const Operands& operands, Activations from, Activations to, bool backward) {
    const PackedTokens& packed = operands.tokens[type.sequence];
    kernels->run(packed.rows(),
                 RotateRows{type.shape[1], head_size, table->span().address(), packed.positions,
                            backward ? -1.0F : 1.0F, from.address(), to.address()});
  });
}

Signature infer_rotary(const OpCall& call) {
  const auto pairs = std::ssize(call.attributes<ops::Rotary>().frequencies);
  if (pairs == 0 || call.inputs[0].shape.back() % (2 * pairs) != 0) {
    throw ShapeError(call.place + " needs whole heads, with one frequency for two features");
  }
  return same_shape(call);
}

}  // namespace

void register_rotary(OpRegistry& ops) {
  ops["rotary"] = {infer_rotary, plan_rotary, OnSequences::causal};
}

}  // namespace roundel::nn
