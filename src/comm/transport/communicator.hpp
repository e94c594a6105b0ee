// An MPI communicator that the library owns, and the requests that are in flight on it. Every wait
// is under a WaitPolicy. One thread at a time may use an object.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/map_each.hpp"
#include "base/rank_graph.hpp"
#include "base/rank_set.hpp"
#include "base/wire.hpp"
#include "comm/transport/wait.hpp"
#include "roundel/errors.hpp"

namespace roundel {

/// Throws CommunicationError, with MPI's explanation, unless `status` is MPI_SUCCESS.
void check_mpi(int status, const char* call);

/// Non-blocking MPI requests that complete together.
class Requests {
 public:
  /// `buffers` owns all memory that the requests touch. MPI cannot cancel a collective or a matched
  /// message, so if a wait is abandoned that memory is never freed.
  Requests(WaitPolicy& wait_policy, std::shared_ptr<void> buffers)
      : wait_policy_(wait_policy), buffers_(std::move(buffers)) {}
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;
  ~Requests();

  /// Returns the slot for a request that is about to start. `peer` is a global rank.
  MPI_Request* add(int peer = unknown_peer);
  void wait();
  /// Lets MPI make progress on these requests and all others, and returns whether these are done.
  bool test();
  std::vector<int> late_peers() const;

 private:
  static constexpr int unknown_peer = -1;

  WaitPolicy& wait_policy_;
  std::shared_ptr<void> buffers_;
  std::vector<MPI_Request> requests_;
  std::vector<int> peers_;
};

class Communicator {
 public:
  /// Makes a context's global communicator, whose ranks are the global ranks.
  static Communicator duplicate(MPI_Comm parent, WaitPolicy& wait_policy);
  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&&) = delete;
  /// Only release() frees the MPI object, because a failed job must not try to.
  ~Communicator() = default;

  /// Makes a communicator of `members` of the global one, in that order. Each of them calls this.
  /// It blocks inside MPI, so call it only just after a collective has shown all ranks to be alive.
  Communicator create_group(const std::vector<int>& members, int tag) const;
  /// The same for a thread other than the driver, so no wait policy watches it.
  Communicator create_group_aside(const std::vector<int>& members) const;
  /// Returns the lowest global rank that can share memory with this one. It blocks inside MPI too.
  int first_rank_on_machine() const;
  void release() noexcept;

  MPI_Comm handle() const { return handle_; }
  WaitPolicy& wait_policy() const { return *wait_policy_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(global_ranks_.size()); }
  const std::vector<int>& global_ranks() const { return global_ranks_; }

  // The blocking calls below are for control messages. Their collectives go along the binomial tree
  // whose root is member 0. Open MPI's own MPI_Igather has no tree and cannot merge, and from 64
  // KiB on its MPI_Ibcast is a chain through all ranks. Its MPI_Iallreduce is a tree, and is used.
  void send(const std::vector<int>& members, const std::string& bytes) const;
  std::string receive(int member) const;
  std::string broadcast(std::string bytes) const;
  void allreduce_and(std::span<std::uint64_t> words) const;

  // These carry any value that wire.hpp can encode.
  /// Calls `merge(value, that of the next ranks)` up the tree. Only the root gets the whole result.
  template <class T, class Merge>
  T reduce_object(T value, Merge merge) const {
    const BinomialTree tree(size());
    for (const int child : tree.children(rank_)) merge(value, wire::decode<T>(receive(child)));
    if (rank_ != 0) send({tree.parent(rank_)}, wire::encode(value));
    return value;
  }
  template <class T>
  T reduce_object(T value) const {
    return reduce_object(std::move(value), [](T& mine, T next) { mine.merge(std::move(next)); });
  }
  template <class T>
  T broadcast_object(const T& value) const {
    return wire::decode<T>(broadcast(rank_ == 0 ? wire::encode(value) : std::string()));
  }
  /// Returns each distinct value with the members that have it.
  RankGroups allgather_groups(const std::string& value) const {
    return broadcast_object(reduce_object(RankGroups::of(rank_, value)));
  }
  /// Equal values travel once, but the result has one for each member.
  template <class T>
  std::vector<T> allgather_object(const T& mine) const {
    const RankGroups all = allgather_groups(wire::encode(mine));
    std::vector<T> of_member(size());
    for (const auto& [value, members] : all.groups()) {
      for (const int member : members.list()) of_member.at(member) = wire::decode<T>(value);
    }
    return of_member;
  }
  std::int64_t allreduce_sum(std::int64_t value) const {
    return broadcast_object(
        reduce_object(value, [](std::int64_t& sum, std::int64_t next) { sum += next; }));
  }

  /// Starts a send and a receive with one member, and skips an empty one. Each is under 2 GiB.
  void isendrecv(int peer, std::span<const std::byte> outgoing, std::span<std::byte> incoming,
                 Requests& requests, int tag = 0) const;
  /// Does the same for host memory, in messages that are short enough for MPI's eager protocol.
  /// Both sides must give the exact sizes.
  void isendrecv_eager(int peer, std::span<const std::byte> outgoing, std::span<std::byte> incoming,
                       Requests& requests, int tag = 0) const;
  /// Starts MPI's own sum of floats that are `width` bytes wide. `sums` must not overlap `terms`.
  void iallreduce_sum(std::span<const std::byte> terms, std::byte* sums, std::size_t width,
                      Requests& requests) const;
  void ibroadcast(std::span<std::byte> bytes, int root, Requests& requests) const;

 private:
  Communicator(MPI_Comm handle, std::vector<int> global_ranks, WaitPolicy& wait_policy);

  MPI_Comm handle_;
  int rank_ = 0;
  std::vector<int> global_ranks_;
  WaitPolicy* wait_policy_;
};

}  // namespace roundel
