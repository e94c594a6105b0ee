// Works out which rows go where, for the operations in which ranks hold different numbers of them.
#pragma once

#include <cstdint>
#include <vector>

#include "comm/engine/job.hpp"
#include "comm/engine/operation.hpp"
#include "runtime/parcels.hpp"

namespace roundel::detail {

struct RowLayout {
  std::vector<std::int64_t> from_rank;
  std::int64_t total = 0;
  std::int64_t longest = 0;  ///< The most rows that any rank sends to any other.
};

/// Collective. Throws MismatchError on all ranks if any has an output of the wrong size.
RowLayout agree_on_rows(Job& job, const Operation& operation);

/// Without its source and target.
Parcels parcels_of(const Operation& operation, const RowLayout& layout, std::size_t row_bytes);

/// The first ranks get one more if the rows do not divide evenly.
std::vector<std::int64_t> even_splits(std::int64_t rows, int ranks);
/// Runs of `splits` rows, end to end, in units of which a row has `row_size`.
std::vector<Range> ranges_of(const std::vector<std::int64_t>& splits, std::size_t row_size);
Shape with_rows(std::int64_t rows, const Shape& row);

}  // namespace roundel::detail
