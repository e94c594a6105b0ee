// GEMMs on cuBLAS. They always accumulate in fp32.
#pragma once

#include <cublas_v2.h>

#include <cstdint>
#include <memory>

#include "nn/backend/memory.hpp"
#include "roundel/train/samples.hpp"

namespace roundel::nn::gpu {

struct Gpu;

/// A row-major matrix of any type, or the transpose of one.
struct TypedMatrix {
  const void* values;
  Precision type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t stride = columns;  ///< From one stored row to the next.
  bool transposed = false;

  TypedMatrix transpose() const { return {values, type, columns, rows, stride, !transposed}; }
};

struct TypedOutput {
  void* values;
  Precision type;  ///< Either the operands' type or fp32.
  std::int64_t stride;
  bool accumulate = false;
};

class Cublas {
 public:
  explicit Cublas(const Gpu& gpu);

  /// The operands are of one type. Floats are rounded as far as the GPU's settings allow.
  void gemm(const TypedMatrix& left, const TypedMatrix& right, const TypedOutput& product);

 private:
  cublasComputeType_t on_floats_;
  Allocation workspace_;  ///< Without one, cuBLAS may allocate during a step.
  std::unique_ptr<cublasContext, decltype(&cublasDestroy)> handle_{nullptr, cublasDestroy};
};

}  // namespace roundel::nn::gpu
