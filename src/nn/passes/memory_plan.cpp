#include "nn/passes/memory_plan.hpp"

#include <algorithm>
#include <numeric>

#include "nn/backend/device_memory.hpp"

namespace roundel::nn {

// Largest first, each in the lowest gap that is free for its whole life.
MemoryPlan plan_memory(const std::vector<Lifetime>& tensors) {
  std::vector<std::size_t> by_size(tensors.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::stable_sort(by_size.begin(), by_size.end(), [&](std::size_t left, std::size_t right) {
    return tensors[left].bytes > tensors[right].bytes;
  });

  MemoryPlan plan{std::vector<std::size_t>(tensors.size())};
  std::vector<std::size_t> placed;  // By offset.
  for (const std::size_t index : by_size) {
    const Lifetime& tensor = tensors[index];
    std::size_t offset = 0;
    for (const std::size_t other : placed) {
      if (tensors[other].last < tensor.first || tensor.last < tensors[other].first) continue;
      if (offset + tensor.bytes <= plan.offsets[other]) break;
      offset = std::max(offset, align_up(plan.offsets[other] + tensors[other].bytes));
    }
    plan.offsets[index] = offset;
    plan.bytes = std::max(plan.bytes, offset + tensor.bytes);
    const auto above = [&](std::size_t other) { return plan.offsets[other] > offset; };
    placed.insert(std::find_if(placed.begin(), placed.end(), above), index);
  }
  return plan;
}

}  // namespace roundel::nn
