// Sums over the rows of a matrix. They run in stages, in which each thread adds a few terms in a
// fixed order, so the result never depends on scheduling.
#pragma once

#include "memory.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

/// Runs one stage: row r of `sums` becomes the sum of rows r, r + `kept_rows` and so on.
void fold_rows(cudaStream_t stream, MatrixShape matrix, const float* values, std::size_t kept_rows,
               float* sums);

/// `values` must not lie in `partial_sums`.
void sum_columns(cudaStream_t stream, MatrixShape matrix, const float* values, float* sums,
                 Scratch& partial_sums);

/// Sums the columns of activations. The two scratch buffers must differ.
void sum_channels(Queue queue, MatrixShape matrix, const void* values, float* sums,
                  Scratch& first_stage, Scratch& partial_sums);

/// Adds each value to its sum. T is float or double.
template <class T>
void accumulate(cudaStream_t stream, DeviceSpan<T> sums, const float* values);

}  // namespace roundel::nn::gpu
