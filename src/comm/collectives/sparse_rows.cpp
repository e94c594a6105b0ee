#include "comm/collectives/sparse_rows.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/host_reduce.hpp"

namespace roundel {

MergedRows merge_rows(const std::vector<std::int64_t>& indices, const std::byte* values,
                      std::size_t row_elements, const ReduceRule& rule) {
  const std::size_t row_bytes = row_elements * size_of(rule.type);
  std::vector<std::size_t> order(indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return indices[a] < indices[b]; });

  MergedRows merged;
  merged.values.resize(indices.size() * row_bytes);
  std::vector<const std::byte*> sources;
  for (auto row = order.begin(); row != order.end();) {
    const std::int64_t index = indices[*row];
    sources.clear();
    for (; row != order.end() && indices[*row] == index; ++row) {
      sources.push_back(values + *row * row_bytes);
    }
    std::byte* target = merged.values.data() + merged.indices.size() * row_bytes;
    reduce(rule, row_elements, sources, Form::element, {&target, 1}, Form::element);
    merged.indices.push_back(index);
  }
  merged.values.resize(merged.indices.size() * row_bytes);
  return merged;
}

}  // namespace roundel
