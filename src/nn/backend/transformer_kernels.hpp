// The kernels from which a transformer's ops are written once for every back end and precision.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nn/backend/operator.hpp"
#include "nn/maths/transformer_kernels.hpp"

namespace roundel::nn {

/// A row-major matrix of activations or of floats, or the first of a batch of them.
struct TypedMatrix {
  std::byte* values;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t stride = columns;  ///< The elements from one stored row to the next.
  std::int64_t batch_stride = 0;
  bool is_float = false;
  bool transposed = false;

  static TypedMatrix of_floats(const void* values, std::int64_t rows, std::int64_t columns) {
    return {static_cast<std::byte*>(const_cast<void*>(values)), rows, columns, columns, 0, true};
  }
  TypedMatrix transpose() const {
    return {values, columns, rows, stride, batch_stride, is_float, !transposed};
  }
};

struct GemmOptions {
  float scale = 1.0F;
  bool accumulate = false;
  int batches = 1;
};

/// No dimension may be 0.
class TransformerKernels {
 public:
  virtual ~TransformerKernels() = default;

  /// Each operand is activations, or comes from weight_operand(). The product is not transposed.
  virtual void gemm(const TypedMatrix& left, const TypedMatrix& right, const TypedMatrix& product,
                    const GemmOptions& options) = 0;
  /// Adds `bias`, unless it is null, to each row of a product of activations.
  virtual void gemm_with_bias(const TypedMatrix& left, const TypedMatrix& right, const float* bias,
                              const TypedMatrix& product) {
    if (bias != nullptr) {
      run(product.rows,
          LoadRows{static_cast<int>(product.columns), bias, 0, product.values, product.stride});
    }
    gemm(left, right, product, {.accumulate = bias != nullptr});
  }
  /// The memory that weight_operand() needs. It is 0 if gemm() reads weights as they are.
  virtual std::size_t weight_operand_bytes(std::int64_t count) const = 0;
  virtual TypedMatrix weight_operand(const TypedMatrix& weights, std::byte* memory) = 0;
  /// Sums the rows of a dense matrix of activations.
  virtual void sum_rows(const TypedMatrix& values, float* sums) = 0;
  virtual void run(std::int64_t rows, const TransformerTask& task) = 0;
  /// How many queries attention should score at a time.
  virtual int query_block() const = 0;
};

/// Cuts an operator's scratch memory into parts.
class ScratchLayout {
 public:
  struct Part {
    std::size_t offset;

    std::byte* in(const Operands& operands) const { return operands.scratch.address() + offset; }
    float* floats_in(const Operands& operands) const {
      return reinterpret_cast<float*>(in(operands));
    }
  };

  Part add(std::size_t bytes) { return {std::exchange(bytes_, align_up(bytes_ + bytes))}; }
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

}  // namespace roundel::nn
