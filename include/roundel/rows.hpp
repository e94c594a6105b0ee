// The results of operations whose size a rank need not know beforehand. A row is one step along a
// tensor's first dimension.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "roundel/errors.hpp"
#include "roundel/tensor.hpp"

namespace roundel {

struct Rows {
  /// The rows, in the same kind of memory as the input.
  Tensor tensor;
  /// How many rows came from each rank; for reduce_scatter, how many went to each.
  std::vector<std::int64_t> splits;
  /// Keeps the tensor's memory alive. Empty if the caller supplied that memory. Device memory goes
  /// back to a cache, and may be dropped while queued kernels still use it.
  std::shared_ptr<void> storage;

  template <class T>
  Span<T> view() const {
    if (tensor.type() != data_type_of<std::remove_const_t<T>>()) {
      throw UsageError("these rows hold " + to_string(tensor.type()) + ", but were viewed as " +
                       to_string(data_type_of<std::remove_const_t<T>>()));
    }
    return {static_cast<T*>(tensor.data()), tensor.count()};
  }
};

/// Some rows of a larger tensor whose other rows are zero.
struct SparseRows {
  std::vector<std::int64_t> indices;  ///< Ascending, without repeats.
  Rows values;
};

}  // namespace roundel
