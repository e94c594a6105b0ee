// A context's communicators, in two levels. The ranks of a local group share memory; a group is a
// node, or a single rank where there is no shared memory. Cross-node communicator k holds local
// rank k of every group, so there are as many of them as the smallest group has ranks.
//
//                 group 0   group 1   group 2
//     cross 0        0         3         5
//     cross 1        1         4         6
//                    2
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/log.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/local_communicator.hpp"
#include "comm/transport/topology.hpp"

namespace roundel {

class CommHierarchy {
 public:
  /// Collective over `global`, which must outlive this object. If a node's shared memory fails,
  /// rank 0 logs that, and each rank there becomes a local group of its own.
  CommHierarchy(const Communicator& global, const Topology& topology, bool shared_memory,
                const Log& log);
  /// Frees the MPI objects. Call it only after a clean close.
  void release() noexcept;

  const Communicator& global() const { return global_; }
  LocalCommunicator& local() { return *local_; }
  /// Returns null if there is only one local group, or this rank is in no cross-node communicator.
  const Communicator* cross() const { return cross_ ? &*cross_ : nullptr; }

  bool has_local_peers() const { return local_->size() > 1; }
  /// Returns the global ranks of each local group.
  const std::vector<std::vector<int>>& local_groups() const { return local_groups_; }
  int cross_size() const { return static_cast<int>(local_groups_.size()); }
  /// Returns the number of a global rank's local group, which is also its cross-node rank.
  int cross_rank_of(int rank) const { return cross_rank_of_[rank]; }
  int min_local_size() const { return min_local_size_; }

  /// Replaces `words` with their AND over all ranks. It is also a global barrier.
  void allreduce_and(std::span<std::uint64_t> words);
  /// Does the rest of allreduce_and(), after local().begin_and().
  void finish_and(std::span<std::uint64_t> words);
  void barrier() { on_all_ranks(true); }
  bool on_all_ranks(bool condition) {
    std::uint64_t word = condition ? 1 : 0;
    allreduce_and({&word, 1});
    return word != 0;
  }

 private:
  /// Returns why shared memory failed, or nothing.
  std::string create_local(const Topology& topology, bool shared_memory);
  void create_cross();

  const Communicator& global_;
  std::optional<LocalCommunicator> local_;
  std::optional<Communicator> cross_;
  std::vector<std::vector<int>> local_groups_;
  std::vector<int> cross_rank_of_;
  int min_local_size_ = 1;
};

}  // namespace roundel
