// What every call of one of our own kernels takes. Each such call only queues its work. No tensor
// may have 2^31 elements, which lets kernels divide their indices in 32 bits.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "roundel/train/samples.hpp"

namespace roundel::nn::gpu {

struct Queue {
  cudaStream_t stream;
  Precision type;  ///< Of what the call's untyped addresses hold.
};

constexpr std::size_t size_of(Precision type) { return type == Precision::fp32 ? 4 : 2; }

/// The shape of a dense row-major matrix.
struct Grid {
  std::size_t rows;
  std::size_t columns;

  std::size_t count() const { return rows * columns; }
  Grid transposed() const { return {columns, rows}; }
};

inline Grid grid_of(std::int64_t rows, std::int64_t columns) {
  return {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)};
}

}  // namespace roundel::nn::gpu
