// The kernels that only move values, or change their type.
#pragma once

#include "nn/backend/backend.hpp"
#include "queue.hpp"

namespace roundel::nn::gpu {

void import_samples(Queue queue, const RawSamples& raw, const SampleShape& kept, void* output);

/// Transposing each of a batch of matrices turns channels-first into channels-last, and back.
struct Transposition {
  std::size_t matrices;
  MatrixShape matrix;                        ///< The shape of each input matrix.
  std::size_t to_stride = matrix.rows;       ///< Longer rows of the output end in zeros.
  std::size_t from_stride = matrix.columns;  ///< The ends of longer rows of the input are ignored.
};

void transpose(Queue queue, const Transposition& shape, const void* input, void* output);
void transpose_from_floats(Queue queue, const Transposition& shape, const float* input,
                           void* output);
void transpose_to_floats(Queue queue, const Transposition& shape, const void* input, float* output);

void from_floats(Queue queue, std::size_t count, const float* input, void* output);
void to_floats(Queue queue, std::size_t count, const void* input, float* output);

/// Lengthens rows of 16-bit values with zeros, to a multiple of 4 `columns`.
void pad_rows(cudaStream_t stream, MatrixShape matrix, std::size_t columns, const void* input,
              void* output);

/// The copy's columns and strides count bytes, which must be even.
void copy_columns(cudaStream_t stream, const ColumnCopyOf<std::byte>& copy);

}  // namespace roundel::nn::gpu
