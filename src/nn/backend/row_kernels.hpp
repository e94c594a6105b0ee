// Maths on matrices of floats, from which layers can be written once for every back end.
#pragma once

#include <cstdint>
#include <variant>

#include "nn/backend/row_tasks.hpp"

namespace roundel::nn {

/// A row-major matrix in the back end's memory, or the transpose of one.
struct Matrix {
  const float* values;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t stride = columns;  ///< From one stored row to the next.
  bool transposed = false;

  Matrix transpose() const { return {values, columns, rows, stride, !transposed}; }
};

/// Where a matrix product goes.
struct Destination {
  float* values;
  std::int64_t stride;
  bool accumulate = false;
};

using RowTask = std::variant<GatherRows, ScatterRows, SumRowsByKey, AddRow, LstmCell,
                             LstmCellBackward, Rescale>;

/// No dimension may be 0.
class RowKernels {
 public:
  virtual ~RowKernels() = default;
  /// The factors may be rounded to the type that the back end computes in.
  virtual void multiply(const Matrix& left, const Matrix& right, const Destination& product) = 0;
  /// Adds up the rows of a dense matrix.
  virtual void sum_rows(const Matrix& values, float* sums) = 0;
  /// Calls `task(row, column)` for each, in no particular order.
  virtual void run(std::int64_t rows, std::int64_t columns, const RowTask& task) = 0;
};

}  // namespace roundel::nn
