#include "comm/collectives/buffer_registry.hpp"

#include <array>
#include <utility>

namespace roundel {

void BufferRegistry::add(const BucketMemory& memory, std::size_t bytes) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.mine.expired(); });
  entries_.push_back({memory.mine, memory.shared, bytes, keys_used_ + 1});
  keys_used_ += bytes;
}

void BufferRegistry::allreduce_in_place(std::vector<Conversion>& tensors, const ReduceRule& rule,
                                        HostCollectives& host, CommHierarchy& hierarchy) {
  // Copying a smaller tensor costs less than comparing the ranks' ranges.
  constexpr std::size_t min_bytes = std::size_t{64} << 10;
  if (keys_used_ == 0) return;
  std::size_t kept = 0;
  for (const Conversion& tensor : tensors) {
    if (const std::size_t bytes = tensor.count * size_of(rule.type); bytes >= min_bytes) {
      const Location location = locate(tensor, bytes);
      // The two ANDs are each other's complement only if all ranks have the same key.
      std::array words{location.key, ~location.key};
      hierarchy.allreduce_and(words);
      if (words[0] != 0 && words[0] == ~words[1]) {
        host.allreduce_bucket(location.memory, location.bytes, rule);
        continue;
      }
    }
    tensors[kept++] = tensor;
  }
  tensors.resize(kept);
}

BufferRegistry::Location BufferRegistry::locate(const Conversion& tensor, std::size_t bytes) const {
  if (tensor.source != tensor.target) return {};
  for (const Entry& entry : entries_) {
    Allocation mine = entry.mine.lock();
    // An address before the buffer wraps round to an offset that is too large.
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(tensor.target) -
                               reinterpret_cast<std::uintptr_t>(mine.get());
    if (!mine || offset > entry.bytes || bytes > entry.bytes - offset) continue;
    return {
        {std::move(mine), entry.shared.lock()}, {offset, offset + bytes}, entry.first_key + offset};
  }
  return {};
}

}  // namespace roundel
