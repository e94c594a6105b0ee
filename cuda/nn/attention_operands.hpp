// Translates the ops "attention" and "causal_attention" into the terms of an AttentionEngine.
#pragma once

#include "cudnn/attention_engine.hpp"
#include "nn/backend/operator.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::nn::gpu {

/// Fused attention exists only for the 16-bit types.
constexpr std::size_t attention_element_bytes = 2;

inline AttentionShape attention_shape_of(const Node& node) {
  const auto& settings = node.attributes<ops::Attention>();
  return {node.sources[0].type.shape[0],
          settings.heads,
          settings.key_heads,
          settings.head_size,
          settings.scale,
          node.sources.size() == 1,
          node.op.name == "causal_attention"};
}

/// Finds the queries, keys and values among the op's inputs or their gradients. An empty tensor
/// gives null.
inline AttentionTensors::Heads heads_in(const AttentionShape& shape,
                                        const std::vector<Activations>& tensors) {
  std::byte* queries = address_or_null(tensors[0]);
  if (!shape.packed) return {queries, address_or_null(tensors[1]), address_or_null(tensors[2])};
  if (queries == nullptr) return {};
  std::byte* keys = queries + attention_element_bytes * shape.query_width();
  return {queries, keys, keys + attention_element_bytes * shape.key_width()};
}

inline AttentionTensors attention_tensors_of(const AttentionShape& shape, const Operands& operands,
                                             bool backward) {
  AttentionTensors tensors{heads_in(shape, operands.inputs), operands.output().address(),
                           operands.saved.address()};
  if (backward) {
    tensors.output_gradient = operands.output_gradient().address();
    tensors.input_gradients = heads_in(shape, operands.input_gradients);
  }
  return tensors;
}

}  // namespace roundel::nn::gpu
