// A context's communicators, in two levels. The ranks of a local group share memory; a group is a
// node, or a single rank where there is no shared memory. A rail is a cross-node communicator with
// one rank of every group, and each rail carries a part of every chunk. There are as many rails as
// the median rank's group has ranks. A smaller group has some ranks on several rails, and a larger
// one has some on none, so neither changes how the other groups divide their work.
//
//                group 0   group 1   group 2   group 3
//     rail 0        0         4         7        10
//     rail 1        1         5         8        10
//     rail 2        2         6         9        10
//                   3
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/arithmetic.hpp"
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
  /// Returns the rails that this rank is on, in their order. One local group has no rails.
  const std::vector<Communicator>& rails() const { return rails_; }
  /// Returns this rank's first rail, or null if it has none. Local rank 0 is on rail 0.
  const Communicator* cross() const { return rails_.empty() ? nullptr : &rails_.front(); }

  bool has_local_peers() const { return local_->size() > 1; }
  /// Returns the global ranks of each local group.
  const std::vector<std::vector<int>>& local_groups() const { return local_groups_; }
  int cross_size() const { return static_cast<int>(local_groups_.size()); }
  /// Returns the number of a global rank's local group, which is also its cross-node rank.
  int cross_rank_of(int rank) const { return cross_rank_of_[rank]; }
  /// Returns the number of rails in the whole job.
  int rail_count() const { return rail_count_; }
  /// Returns the local rank that is on a rail.
  int local_rank_on(int rail) const { return rail % local_->size(); }
  /// Divides `whole` evenly among all rails, and returns the part of rails()[index].
  Range part_on_own_rail(Range whole, std::size_t index) const {
    return shard_of(whole, rail_count_, local_->rank() + static_cast<int>(index) * local_->size());
  }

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
  void create_rails();

  const Communicator& global_;
  std::optional<LocalCommunicator> local_;
  std::vector<Communicator> rails_;
  std::vector<std::vector<int>> local_groups_;
  std::vector<int> cross_rank_of_;
  int rail_count_ = 1;
};

}  // namespace roundel
