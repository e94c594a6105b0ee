// What `roundel doctor` finds out about a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "roundel/launch.hpp"

namespace roundel::tool {

/// What a rank can tell without the library's help from any other.
struct RankReport {
  Surroundings surroundings;  ///< Its settings include the variables that steer MPI and NCCL.
  /// Of /dev/shm: 0 if there is none, and nothing if it has no limit.
  std::optional<std::uint64_t> shared_memory_free;
  std::string mpi_transports;  ///< Those that Open MPI has kept loaded, if that shows.
};

struct Link {
  std::string from;
  std::string to;
  double bytes_per_second = 0;
};

/// What takes a working context. An allreduce's rate is the tensor's size over the time taken.
struct Trial {
  struct Rank {
    double core_share = 0;
    bool uses_shared_memory = false;
    int gpu = -1;
    double node_bytes_per_second = 0;  ///< 0 for a rank that is alone on its node.
  };

  std::vector<Rank> ranks;
  std::string binding_hint;
  std::string gpu_path;     ///< Empty without GPUs.
  std::string gpu_problem;  ///< Why a path that was forced did not start.
  std::vector<Link> links;
  double host_bytes_per_second = 0;  ///< Over the whole job, like the next.
  double gpu_bytes_per_second = 0;
};

struct Finding {
  /// Otherwise a note: something that may well be intended, or that one measurement suggests.
  bool is_fault = true;
  std::string problem;
  std::string fix;
};

struct Checkup {
  std::vector<RankReport> ranks;
  std::optional<Trial> trial;
  std::vector<Finding> findings;
};

/// The ranks that share a name, such as that of their host.
struct RankGroup {
  std::string name;
  std::vector<int> ranks;
};

/// In the order of their first ranks.
std::vector<RankGroup> group_ranks_by(const std::vector<std::string>& name_of_rank);
std::vector<RankGroup> hosts_of(const std::vector<RankReport>& ranks);

/// "0-3,8", from ascending numbers.
std::string as_ranges(const std::vector<int>& numbers);

/// Collective over MPI_COMM_WORLD; the reports arrive on rank 0. They travel as JSON through plain
/// MPI, since the ranks may not be running one version of Roundel.
std::vector<RankReport> gather_rank_reports();

std::string as_text(const Checkup& checkup);
std::string as_json(const Checkup& checkup);

}  // namespace roundel::tool
