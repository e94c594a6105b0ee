#include "comm/engine/row_layout.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace roundel::detail {
namespace {

void check_outputs(Job& job, const Operation& operation, std::int64_t needed) {
  const std::int64_t given = operation.rows->output ? operation.rows->output->shape()[0] : needed;
  std::vector<std::int64_t> numbers;
  for (int rank = 0; rank < job.size(); ++rank) numbers.insert(numbers.end(), {given, needed});
  numbers = job.host_collectives().exchange_numbers(numbers);
  for (int rank = 0; rank < job.size(); ++rank) {
    if (numbers[2 * rank] == numbers[2 * rank + 1]) continue;
    throw MismatchError(fmt::format(
        "{}: the output on {} has {} rows, but {} arrive there. Resize it, or give no output and "
        "use the returned rows.",
        describe(operation.request.name, operation.request.signature.kind),
        describe_ranks({rank}, job.topology().hosts), numbers[2 * rank], numbers[2 * rank + 1]));
  }
}

}  // namespace

RowLayout agree_on_rows(Job& job, const Operation& operation) {
  const std::vector<std::int64_t>& to_rank = operation.rows->rows_to_rank;
  const std::int64_t my_longest = *std::max_element(to_rank.begin(), to_rank.end());
  std::vector<std::int64_t> numbers;
  for (const std::int64_t rows : to_rank) {
    numbers.insert(numbers.end(), {rows, my_longest, operation.rows->output ? 1 : 0});
  }
  numbers = job.host_collectives().exchange_numbers(numbers);

  RowLayout layout;
  bool any_output = false;
  for (std::size_t first = 0; first < numbers.size(); first += 3) {
    layout.total += layout.from_rank.emplace_back(numbers[first]);
    layout.longest = std::max(layout.longest, numbers[first + 1]);
    any_output |= numbers[first + 2] != 0;
  }
  if (any_output) check_outputs(job, operation, layout.total);
  return layout;
}

Parcels parcels_of(const Operation& operation, const RowLayout& layout, std::size_t row_bytes) {
  const bool same_to_all = operation.request.signature.kind != protocol::Kind::alltoall;
  std::vector<Range> outgoing = ranges_of(operation.rows->rows_to_rank, row_bytes);
  if (same_to_all) std::fill(outgoing.begin(), outgoing.end(), outgoing[0]);
  return {nullptr,
          std::move(outgoing),
          nullptr,
          ranges_of(layout.from_rank, row_bytes),
          layout.longest * row_bytes,
          same_to_all};
}

std::vector<std::int64_t> even_splits(std::int64_t rows, int ranks) {
  std::vector<std::int64_t> splits(ranks, rows / ranks);
  for (int rank = 0; rank < rows % ranks; ++rank) ++splits[rank];
  return splits;
}

std::vector<Range> ranges_of(const std::vector<std::int64_t>& splits, std::size_t row_size) {
  std::vector<Range> ranges;
  ranges.reserve(splits.size());
  for (const std::int64_t rows : splits) {
    const std::size_t begin = ranges.empty() ? 0 : ranges.back().end;
    ranges.push_back({begin, begin + rows * row_size});
  }
  return ranges;
}

Shape with_rows(std::int64_t rows, const Shape& row) {
  Shape shape(row.size() + 1, rows);
  std::copy(row.begin(), row.end(), shape.begin() + 1);
  return shape;
}

}  // namespace roundel::detail
