// cuDNN finds its fused kernels by matching patterns. So these graphs have the operations and types
// that NVIDIA's cudnn-frontend would give it, and a simpler equivalent may match nothing.
#include "attention_graphs.hpp"

#include <limits>
#include <stdexcept>

namespace roundel::nn::gpu {
namespace {

/// The layouts of the tensors of one batch.
struct AttentionLayouts {
  AttentionShape shape;
  std::int64_t samples;
  cudnnDataType_t type;

  GraphTensor rows(std::int64_t heads, std::int64_t stride, std::int64_t id) const {
    return {{samples, heads, shape.length, shape.head_size},
            {shape.length * stride, shape.head_size, stride, 1},
            type,
            id};
  }
  GraphTensor like_queries(std::int64_t id) const {
    return rows(shape.heads, shape.query_stride(), id);
  }
  GraphTensor like_keys(std::int64_t id) const {
    return rows(shape.key_heads, shape.key_stride(), id);
  }
  GraphTensor like_output(std::int64_t id) const {
    return rows(shape.heads, shape.query_width(), id);
  }
  GraphTensor per_query(std::int64_t id = 0) const {
    return GraphTensor::dense({samples, shape.heads, shape.length, 1}, CUDNN_DATA_FLOAT, id);
  }
};

GraphTensor mask_later_keys(CudnnGraph& graph, const GraphTensor& scores) {
  const GraphTensor query = graph.index(scores, 2);
  const GraphTensor key = graph.index(scores, 3);
  const GraphTensor visible = graph.pointwise(CUDNN_POINTWISE_CMP_GE, {query, key},
                                              GraphTensor::dense(scores.sizes, CUDNN_DATA_BOOLEAN));
  // Before 9.10, cuDNN's softmax expects a finite value.
  const float hidden = cudnnGetVersion() < 91000 ? std::numeric_limits<float>::lowest()
                                                 : -std::numeric_limits<float>::infinity();
  return graph.pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scores, graph.scalar(hidden), visible});
}

/// Writes the transpose of `weights` times `rows`, summed over each group of query heads.
void write_key_side_gradient(CudnnGraph& graph, const GraphTensor& weights, const GraphTensor& rows,
                             const GraphTensor& gradient) {
  const GraphTensor by_key = graph.transpose(weights, gradient.type);
  if (gradient.sizes == rows.sizes) {
    graph.matmul(by_key, rows, gradient);
    return;
  }
  const GraphTensor by_query_head =
      graph.matmul(by_key, rows, GraphTensor::dense(rows.sizes, gradient.type));
  graph.reduce(CUDNN_REDUCE_TENSOR_ADD, by_query_head, gradient);
}

}  // namespace

CudnnGraph attention_forward_graph(const AttentionShape& shape, int samples, Precision type) {
  namespace id = attention_id;
  const AttentionLayouts layouts{shape, samples, cudnn_type(type)};
  CudnnGraph graph;
  const GraphTensor queries = graph.input(layouts.like_queries(id::queries));
  const GraphTensor keys = graph.input(layouts.like_keys(id::keys).transposed());
  const GraphTensor values = graph.input(layouts.like_keys(id::values));

  GraphTensor scores = graph.matmul(queries, keys);
  scores = graph.pointwise(CUDNN_POINTWISE_MUL, {scores, graph.scalar(shape.scale)});
  if (shape.causal) scores = mask_later_keys(graph, scores);

  const GraphTensor largest = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, layouts.per_query());
  scores = graph.pointwise(CUDNN_POINTWISE_SUB, {scores, largest});
  const GraphTensor weights = graph.pointwise(CUDNN_POINTWISE_EXP, {scores});
  const GraphTensor total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, weights, layouts.per_query());
  const GraphTensor log_total = graph.pointwise(CUDNN_POINTWISE_LOG, {total});
  graph.pointwise(CUDNN_POINTWISE_ADD, {largest, log_total}, layouts.per_query(id::statistics));
  const GraphTensor probabilities = graph.pointwise(
      CUDNN_POINTWISE_DIV, {weights, total}, GraphTensor::dense(weights.sizes, layouts.type));

  graph.matmul(probabilities, values, layouts.like_output(id::output));
  return graph;
}

CudnnGraph attention_backward_graph(const AttentionShape& shape, int samples, Precision type,
                                    bool deterministic) {
  namespace id = attention_id;
  const AttentionLayouts layouts{shape, samples, cudnn_type(type)};
  CudnnGraph graph;
  const GraphTensor queries = graph.input(layouts.like_queries(id::queries));
  const GraphTensor keys = graph.input(layouts.like_keys(id::keys).transposed());
  const GraphTensor values = graph.input(layouts.like_keys(id::values).transposed());
  const GraphTensor output = graph.input(layouts.like_output(id::output));
  const GraphTensor output_gradient = graph.input(layouts.like_output(id::output_gradient));
  const GraphTensor statistics = graph.input(layouts.per_query(id::statistics));
  const GraphTensor scale = graph.scalar(shape.scale);

  // The factor of 1 stands where the pattern has dropout's probability of keeping a weight.
  GraphTensor sums = graph.pointwise(CUDNN_POINTWISE_MUL, {output_gradient, output});
  sums = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, sums, layouts.per_query());
  sums = graph.pointwise(CUDNN_POINTWISE_MUL, {sums, graph.scalar(1.0F)},
                         layouts.per_query(id::softmax_sums));

  GraphTensor scores = graph.matmul(queries, keys);
  scores = graph.pointwise(CUDNN_POINTWISE_MUL, {scores, scale});
  scores = graph.pointwise(CUDNN_POINTWISE_SUB, {scores, statistics});
  if (shape.causal) scores = mask_later_keys(graph, scores);
  const GraphTensor probabilities = graph.pointwise(CUDNN_POINTWISE_EXP, {scores});
  write_key_side_gradient(graph, probabilities, output_gradient,
                          layouts.like_keys(id::value_gradient));

  GraphTensor to_scores = graph.matmul(output_gradient, values);
  to_scores = graph.pointwise(CUDNN_POINTWISE_SUB, {to_scores, sums});
  to_scores = graph.pointwise(CUDNN_POINTWISE_MUL, {to_scores, probabilities});
  to_scores = graph.pointwise(CUDNN_POINTWISE_MUL, {to_scores, scale});
  write_key_side_gradient(graph, to_scores, queries, layouts.like_keys(id::key_gradient));

  const GraphTensor key_rows = graph.transpose(keys, CUDNN_DATA_FLOAT);
  const GraphTensor query_gradient = layouts.like_queries(id::query_gradient);
  if (deterministic) {
    graph.matmul(to_scores, key_rows, query_gradient);
    return graph;
  }
  // A buffer of floats selects the kernels that add to it with atomics.
  const GraphTensor unrounded =
      graph.matmul(to_scores, key_rows,
                   GraphTensor::dense(queries.sizes, CUDNN_DATA_FLOAT, id::query_gradient_sums));
  graph.pointwise(CUDNN_POINTWISE_IDENTITY, {unrounded}, query_gradient);
  return graph;
}

// These are the numbers that cudnn-frontend uses.
std::optional<FixedEngine> deterministic_backward_engine(int major, int minor) {
  if (major != 10) return {};
  if (cudnnGetVersion() < 91800) {
    throw std::runtime_error("cuDNN has no deterministic engine for this GPU before 9.18");
  }
  const std::int64_t index = minor > 3 ? 17 : 5;
#if CUDNN_VERSION >= 91900
  if (cudnnGetVersion() >= 92300) {
    return FixedEngine{index,
                       {{CUDNN_KNOB_TYPE_KERNEL_CFG, 2},
                        {CUDNN_KNOB_TYPE_STAGES, 2},
                        {CUDNN_KNOB_TYPE_STREAM_K, 0},
                        {CUDNN_KNOB_TYPE_TILE_CGA_M, 0},
                        {CUDNN_KNOB_TYPE_TILE_M, 3},
                        {CUDNN_KNOB_TYPE_TILE_N, 2}}};
  }
#endif
  return FixedEngine{index, {{CUDNN_KNOB_TYPE_KERNEL_CFG, 31}, {CUDNN_KNOB_TYPE_STAGES, 2}}};
}

}  // namespace roundel::nn::gpu
