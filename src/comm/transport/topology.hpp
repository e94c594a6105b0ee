// Where the job's ranks run: their hosts, nodes and cores.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "comm/transport/launcher.hpp"

namespace roundel {

/// What a rank tells the others about itself at start-up.
struct Placement {
  int machine = 0;  ///< This is the lowest rank that can share memory with it.
  std::string host;
  std::vector<int> cores;  ///< These are the cores of its affinity mask.
  CpuAllocation cpus{};

  auto fields() { return std::tie(machine, host, cores, cpus); }
};

/// Returns this process's placement. `host_name` replaces the system's name unless it is empty.
Placement find_placement(int machine, const std::string& host_name);

struct Topology {
  Topology(const std::vector<Placement>& of_rank, int rank);

  std::vector<std::string> hosts;       ///< By rank.
  std::vector<std::vector<int>> nodes;  ///< The ranks of each, ordered by their lowest rank.
  int node = 0;                         ///< The index of this rank's node.
  int local_rank = 0;
  double core_share = 0;  ///< This rank's cores, each divided by the ranks that may run on it.
};

/// Returns the name that was `given`, or the system's if that is empty.
std::string find_host_name(const std::string& given);

/// If the launcher has bound ranks to a few cores while others lie idle, names the first such host
/// and the flag that frees them. Otherwise returns nothing.
std::string find_binding_hint(const std::vector<Placement>& of_rank);

}  // namespace roundel
