#include "comm/transport/topology.hpp"

#include <unistd.h>

#include <array>
#include <map>
#include <system_error>
#include <utility>

namespace roundel {

std::string find_host_name(const std::string& given) {
  std::array<char, 256> system_name{};
  gethostname(system_name.data(), system_name.size() - 1);
  return given.empty() ? system_name.data() : given;
}

Placement find_placement(int machine, const std::string& host_name) {
  std::vector<int> cores = cores_of(0);
  if (cores.empty()) throw std::system_error(errno, std::generic_category(), "sched_getaffinity");
  return {machine, find_host_name(host_name), std::move(cores), find_allowance()};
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

}  // namespace roundel
