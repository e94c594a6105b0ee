// The arguments that the trainer's own kernels have in common. Calling a kernel only queues its
// work. Every tensor has fewer than 2^31 elements, which lets kernels divide their indices in 32
// bits.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "roundel/train/samples.hpp"

namespace roundel::nn::gpu {

struct Queue {
  cudaStream_t stream;
  Precision type;  ///< The element type behind the call's untyped addresses.
};

constexpr std::size_t size_of(Precision type) { return type == Precision::fp32 ? 4 : 2; }

/// The shape of a dense row-major matrix.
struct MatrixShape {
  std::size_t rows;
  std::size_t columns;

  std::size_t count() const { return rows * columns; }
  MatrixShape transposed() const { return {columns, rows}; }
};

inline MatrixShape matrix_shape(std::int64_t rows, std::int64_t columns) {
  return {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)};
}

}  // namespace roundel::nn::gpu
