// The host buffers that a program has allocated from its context. If every rank reduces the same
// range of the same buffer, that takes the zero-copy path of gradient buckets. Ranks are free to
// differ, so they compare their ranges first. Only the thread that drives the engine calls this.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "comm/collectives/host_collectives.hpp"

namespace roundel {

class BufferRegistry {
 public:
  /// Collective. The registry does not keep the memory alive.
  void add(const BucketMemory& memory, std::size_t bytes);

  /// Collective. Reduces those of the tensors that can be reduced where they lie, and removes them.
  void allreduce_in_place(std::vector<Conversion>& tensors, const ReduceRule& rule,
                          HostCollectives& host, CommHierarchy& hierarchy);

 private:
  struct Entry {
    std::weak_ptr<std::byte> mine;
    std::weak_ptr<SharedMemory> shared;
    std::size_t bytes;
    std::uint64_t first_key;
  };
  struct Location {
    BucketMemory memory;
    Range bytes;
    std::uint64_t key = 0;  ///< Names the buffer and offset on all ranks. It is 0 outside buffers.
  };

  Location locate(const Conversion& tensor, std::size_t bytes) const;

  std::vector<Entry> entries_;
  std::uint64_t keys_used_ = 0;  ///< Every byte of every buffer so far has had a key.
};

}  // namespace roundel
