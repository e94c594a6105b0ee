// The ranks that share memory with this one, and their barrier and scratch space. It is usually
// all ranks of the node; without shared memory each rank is a neighbourhood of one. One thread at
// a time, and all members make the same calls in the same order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "comm/transport/communicator.hpp"
#include "comm/transport/shared_memory.hpp"

namespace roundel {

class Neighbourhood {
 public:
  /// One buffer for each member, all of which every member may read and write.
  class Staging {
   public:
    Staging() = default;
    Staging(const SharedMemory* memory, std::size_t offset) : memory_(memory), offset_(offset) {}
    std::byte* of(int member) const { return memory_->part(member) + offset_; }

   private:
    const SharedMemory* memory_ = nullptr;
    std::size_t offset_ = 0;
  };

  static constexpr std::size_t most_words = 512;

  /// What each member's part of `memory` must hold.
  static std::size_t part_bytes(std::size_t staging_bytes);
  /// `memory` may be null for a single member, which then has no staging.
  Neighbourhood(Communicator members, std::shared_ptr<SharedMemory> memory,
                std::size_t staging_bytes);

  Communicator& members() { return members_; }
  int rank() const { return members_.rank(); }
  int size() const { return members_.size(); }
  std::size_t staging_bytes() const { return staging_bytes_; }

  /// Also makes every member's earlier writes visible to all. A member with messages in flight
  /// passes `keep_moving`, which is called often while it waits.
  void barrier(const std::function<void()>& keep_moving = {});

  /// The next staging buffers of a ring of three. Pass a barrier between two calls, and be done
  /// with these buffers before the third barrier from now.
  Staging next_staging();

  /// Replaces `words` with the AND over the members. A barrier too.
  void and_together(std::span<std::uint64_t> words);
  /// Replaces `words` with those of member 0. A barrier too.
  void copy_from_first(std::span<std::uint64_t> words);

 private:
  struct Header;
  Header& header(int member) const;
  std::vector<int> late_ranks() const;

  Communicator members_;
  std::shared_ptr<SharedMemory> memory_;
  std::size_t staging_bytes_;
  std::uint32_t barriers_ = 0;
  std::size_t staging_turn_ = 0;
};

}  // namespace roundel
