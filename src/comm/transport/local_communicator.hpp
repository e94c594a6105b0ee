// The ranks that share memory with this one, with a barrier and staging buffers in that memory.
// They are usually the whole node; without shared memory the group has one member. All members make
// the same calls in the same order, from one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "comm/transport/communicator.hpp"
#include "comm/transport/shared_memory.hpp"

namespace roundel {

class LocalCommunicator {
 public:
  /// Holds one buffer for each member. Every member may read and write all of them.
  struct Staging {
    const SharedMemory* memory = nullptr;
    std::size_t offset = 0;

    std::byte* of(int member) const { return memory->part(member) + offset; }
  };

  static constexpr std::size_t max_words = 512;

  /// Returns the size that each member's part of the shared memory must have.
  static std::size_t part_bytes(std::size_t staging_bytes);
  /// `memory` may be null for a single member, which then has no staging.
  LocalCommunicator(Communicator members, std::shared_ptr<SharedMemory> memory,
                    std::size_t staging_bytes)
      : members_(std::move(members)), memory_(std::move(memory)), staging_bytes_(staging_bytes) {}

  Communicator& members() { return members_; }
  int rank() const { return members_.rank(); }
  int size() const { return members_.size(); }
  std::size_t staging_bytes() const { return staging_bytes_; }

  /// Also makes every member's earlier writes visible to all. A member with MPI messages in flight
  /// passes `progress`, which is called often while it waits.
  void barrier(const std::function<void()>& progress = {});

  /// Returns the next staging buffers of a ring of three. Pass a barrier between two calls, and
  /// stop using the buffers before the third barrier from now.
  Staging next_staging();

  /// Replaces `words` with their AND over the members. It is also a barrier.
  void allreduce_and(std::span<std::uint64_t> words);
  /// These three are allreduce_and() in steps, which different threads may take. Only the last
  /// blocks, and not if all members have arrived.
  void begin_and(std::span<const std::uint64_t> words);
  bool all_have_arrived() const;
  void finish_and(std::span<std::uint64_t> words);
  /// Replaces `words` with those of member 0. It is also a barrier.
  void broadcast_from_first(std::span<std::uint64_t> words);

 private:
  struct Header;
  Header& header(int member) const;
  void arrive();
  void await_arrivals(const std::function<void()>& progress);
  std::uint32_t arrivals_needed() const { return barriers_ * static_cast<std::uint32_t>(size()); }
  std::vector<int> late_ranks() const;

  Communicator members_;
  std::shared_ptr<SharedMemory> memory_;
  std::size_t staging_bytes_;
  std::uint32_t barriers_ = 0;
  std::size_t staging_index_ = 0;
};

}  // namespace roundel
