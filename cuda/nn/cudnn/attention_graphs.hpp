// The graphs that cuDNN recognises as flash attention.
#pragma once

#include "attention_engine.hpp"
#include "cudnn_plan.hpp"

namespace roundel::nn::gpu {

/// The ids of the tensors that need memory.
namespace attention_id {
enum : std::uint8_t {
  queries = 1,
  keys,
  values,
  output,
  statistics,
  output_gradient,
  query_gradient,
  key_gradient,
  value_gradient,
  softmax_sums,         ///< Temporary floats, one for each query of each head.
  query_gradient_sums,  ///< Temporary floats, which a deterministic graph does not have.
};
}  // namespace attention_id

CudnnGraph attention_forward_graph(const AttentionShape& shape, int samples, Precision type);
CudnnGraph attention_backward_graph(const AttentionShape& shape, int samples, Precision type,
                                    bool deterministic);
/// On compute capability 10.x that engine must be named. On other GPUs the heuristics find it.
std::optional<FixedEngine> deterministic_backward_engine(int major, int minor);

}  // namespace roundel::nn::gpu
