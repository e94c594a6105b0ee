// The last step of a sparse allreduce: adds up gathered rows that have the same index, on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/elements.hpp"

namespace roundel {

struct MergedRows {
  std::vector<std::int64_t> indices;  ///< They ascend.
  std::vector<std::byte> values;
};

/// Rows of one index are added in the order given.
MergedRows merge_rows(const std::vector<std::int64_t>& indices, const std::byte* values,
                      std::size_t row_elements, const ReduceRule& rule);

}  // namespace roundel
