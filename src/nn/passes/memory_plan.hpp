// Places tensors in one arena so that those alive at the same time never overlap.
#pragma once

#include <cstddef>
#include <vector>

namespace roundel::nn {

/// A tensor that is in use from moment `first` to moment `last`, both included.
struct Lifetime {
  std::size_t bytes;
  std::size_t first;
  std::size_t last;
};

struct MemoryPlan {
  std::vector<std::size_t> offsets;  ///< One for each tensor, aligned.
  std::size_t bytes = 0;
};

MemoryPlan plan_memory(const std::vector<Lifetime>& tensors);

}  // namespace roundel::nn
