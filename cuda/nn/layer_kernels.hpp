// The kernels of the layers that need neither a library nor a sum.
#pragma once

#include "nn/backend/backend.hpp"
#include "nn/ops/pooling.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

/// Adds `bias` to each row, and then applies ReLU if `fuses_relu`.
void add_bias(Queue queue, MatrixShape matrix, const float* bias, bool fuses_relu, void* values);
void add_values(Queue queue, std::size_t count, const void* terms, void* sums);

void activate(Queue queue, const Activation& function, std::size_t count, const void* input,
              void* output);
/// The two gradients may be the same memory.
void activate_backward(Queue queue, const Activation& function, std::size_t count,
                       const void* saved, const void* output_gradient, void* input_gradient);

struct Pooling {
  Windows windows;
  SampleShape input;
  SampleShape output;
  int samples;
  std::int32_t* winners;  ///< The pixel that each maximum came from, or null to average.
};

void pool(Queue queue, const Pooling& pooling, const void* input, void* output);
void pool_backward(Queue queue, const Pooling& pooling, const void* output_gradient,
                   void* input_gradient);

void run_row_task(cudaStream_t stream, MatrixShape matrix, const RowTask& task);

struct DropoutMask {
  float rate;
  int layer;
  std::uint64_t random_key;
  const std::int64_t* sample_indices;
  SampleShape extent;
  int samples;
};

/// The forward and the backward pass both multiply by the same mask.
void apply_dropout(Queue queue, const DropoutMask& mask, const void* input, void* output);

}  // namespace roundel::nn::gpu
