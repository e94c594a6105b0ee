// The job's connections, in two levels. Inside a neighbourhood data moves through shared memory.
// Between neighbourhoods it moves over lanes: lane k is an MPI communicator of the k-th member of
// each, and there are as many lanes as the smallest neighbourhood has members.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/log.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/neighbourhood.hpp"
#include "comm/transport/topology.hpp"

namespace roundel {

class Fabric {
 public:
  /// Collective over `job`, which must outlive the fabric. Rank 0 logs any node whose shared
  /// memory fails, and that node's ranks then use MPI.
  Fabric(const Communicator& job, const Topology& topology, bool shared_memory, const Log& log);
  /// Frees the MPI objects, after a clean close.
  void release() noexcept;

  const Communicator& job() const { return job_; }
  Neighbourhood& neighbourhood() { return *neighbourhood_; }
  bool has_neighbours() const { return neighbourhood_->size() > 1; }
  int neighbourhoods() const { return neighbourhoods_; }
  /// A job rank's neighbourhood, which is also its position in every lane.
  int neighbourhood_of(int rank) const { return neighbourhood_of_[rank]; }
  /// The job ranks of each neighbourhood.
  const std::vector<std::vector<int>>& members() const { return members_; }
  int lanes() const { return lanes_; }
  /// Null unless there are several neighbourhoods and this rank is in a lane.
  const Communicator* lane() const { return lane_ ? &*lane_ : nullptr; }

  /// Replaces `words` with the AND over all ranks. Also a barrier of the whole job.
  void and_together(std::span<std::uint64_t> words);
  void barrier() { on_all_ranks(true); }
  bool on_all_ranks(bool condition) {
    std::uint64_t word = condition ? 1 : 0;
    and_together({&word, 1});
    return word != 0;
  }

 private:
  std::string join_neighbourhood(const Topology& topology, bool shared_memory);
  void lay_lanes(const std::vector<std::vector<int>>& neighbourhoods);

  const Communicator& job_;
  std::optional<Neighbourhood> neighbourhood_;
  std::optional<Communicator> lane_;
  std::vector<std::vector<int>> members_;
  std::vector<int> neighbourhood_of_;
  int neighbourhoods_ = 1;
  int lanes_ = 1;
};

}  // namespace roundel
