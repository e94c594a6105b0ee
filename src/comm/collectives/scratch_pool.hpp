// Scratch memory of the host, kept so that a transfer does not pay for fresh pages. A block is
// reused as soon as it is dropped. For the driving thread.
#pragma once

#include <algorithm>
#include <bit>
#include <map>

#include "runtime/device.hpp"

namespace roundel {

class ScratchPool {
 public:
  explicit ScratchPool(Device& device) : device_(device) {}

  Allocation take(std::size_t bytes) {
    for (auto block = blocks_.lower_bound(bytes); block != blocks_.end(); ++block) {
      if (block->second.use_count() == 1) return block->second;
    }
    // Rounding up keeps sizes that creep upwards from leaving a trail of blocks.
    const std::size_t size = std::bit_ceil(std::max<std::size_t>(bytes, 1 << 20));
    return blocks_.emplace(size, device_.allocate(size))->second;
  }

 private:
  Device& device_;
  std::multimap<std::size_t, Allocation> blocks_;
};

}  // namespace roundel
