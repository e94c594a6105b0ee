// Where the job's ranks run.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "comm/transport/launcher.hpp"

namespace roundel {

/// What a rank tells the others about itself.
struct Placement {
  int machine = 0;  ///< The lowest rank that MPI says can share memory with it.
  std::string host;
  std::vector<int> cores;  ///< Its affinity mask.
  Allowance allowance{};

  auto fields() { return std::tie(machine, host, cores, allowance); }
};

/// This process's placement; `host_name` replaces the system's name unless it is empty.
Placement find_placement(int machine, const std::string& host_name);

struct Topology {
  Topology(const std::vector<Placement>& of_rank, int rank);

  std::vector<std::string> hosts;       ///< By rank.
  std::vector<std::vector<int>> nodes;  ///< The ranks of each, ordered by their lowest rank.
  int node = 0;                         ///< This rank's.
  int local_rank = 0;
  double core_share = 0;
};

/// The name that was `given`, or the system's if that is empty.
std::string find_host_name(const std::string& given);

}  // namespace roundel
