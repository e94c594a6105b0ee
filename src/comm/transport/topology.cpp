#include "comm/transport/topology.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include "base/text.hpp"

namespace roundel {

std::string find_host_name(const std::string& given) {
  std::array<char, 256> system_name{};
  gethostname(system_name.data(), system_name.size() - 1);
  return given.empty() ? system_name.data() : given;
}

Placement find_placement(int machine, const std::string& host_name) {
  std::vector<int> cores = cores_of(0);
  if (cores.empty()) throw std::system_error(errno, std::generic_category(), "sched_getaffinity");
  return {machine, find_host_name(host_name), std::move(cores), find_cpu_allocation()};
}

Topology::Topology(const std::vector<Placement>& of_rank, int rank) {
  const Placement& mine = of_rank[rank];
  std::map<std::pair<int, std::string>, int> node_numbers;
  std::map<int, int> users_of_core;
  for (int other = 0; other < static_cast<int>(of_rank.size()); ++other) {
    const Placement& place = of_rank[other];
    hosts.push_back(place.host);
    const auto [entry, is_new] =
        node_numbers.try_emplace({place.machine, place.host}, static_cast<int>(nodes.size()));
    if (is_new) nodes.emplace_back();
    if (other == rank) {
      node = entry->second;
      local_rank = static_cast<int>(nodes[node].size());
    }
    nodes[entry->second].push_back(other);
    if (place.machine != mine.machine) continue;
    for (const int core : place.cores) ++users_of_core[core];
  }
  // Dividing once for each level of sharing keeps six cores among six ranks at exactly 1.
  std::map<int, int> cores_with_users;
  for (const int core : mine.cores) ++cores_with_users[users_of_core[core]];
  for (const auto& [users, cores] : cores_with_users) {
    core_share += static_cast<double>(cores) / users;
  }
}

std::string find_binding_hint(const std::vector<Placement>& of_rank) {
  struct Usage {
    int ranks = 0;
    std::set<int> cores;
  };
  std::map<int, Usage> of_machine;
  for (const Placement& place : of_rank) {
    ++of_machine[place.machine].ranks;
    of_machine[place.machine].cores.insert(place.cores.begin(), place.cores.end());
  }
  for (const auto& [first_rank, usage] : of_machine) {
    const Placement& place = of_rank[first_rank];
    const int used = static_cast<int>(usage.cores.size());
    const int idle = place.cpus.cores - used;
    // Cores that cannot be divided evenly may lie idle, unless some ranks have to share a core.
    if (idle <= 0 || (idle < usage.ranks && used >= usage.ranks)) continue;
    const std::string flag =
        place.cpus.launcher == Launcher::srun
            ? fmt::format("Pass --cpus-per-task={} to srun",
                          std::max(place.cpus.cores / usage.ranks, 1))
            : "Pass --bind-to none to mpirun, or --map-by slot:PE=N for N cores a rank";
    return fmt::format(
        "the launcher bound the {} on {} to {} of the job's {} cores there, and the "
        "rest lie idle. {}",
        usage.ranks == 1 ? "rank" : "ranks", escape_controls(place.host), used, place.cpus.cores,
        flag);
  }
  return {};
}

}  // namespace roundel
