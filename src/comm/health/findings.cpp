#include "comm/health/findings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/text.hpp"

namespace roundel {

std::vector<std::string> find_lost_hosts(const std::vector<int>& silent_ranks,
                                         const std::vector<std::string>& hosts) {
  std::map<std::string, int> answering;
  for (const std::string& host : hosts) ++answering[host];
  std::vector<std::string> lost;
  for (const int rank : silent_ranks) {
    if (--answering[hosts[rank]] == 0) lost.push_back(hosts[rank]);
  }
  return lost;
}

std::string explain_silence(const std::vector<int>& silent_ranks, int me,
                            const std::vector<std::string>& hosts) {
  if (silent_ranks.empty()) {
    return "Every rank answers when asked directly, so MPI or the network between two of them is "
           "stuck.";
  }
  const std::vector<std::string> lost = find_lost_hosts(silent_ranks, hosts);
  if (lost.empty()) return "A process has died or is frozen.";
  if (lost.size() > 1 && lost.size() + 1 == std::set(hosts.begin(), hosts.end()).size()) {
    return fmt::format("No other host answers, so {} itself is probably cut off.",
                       escape_controls(hosts[me]));
  }
  return fmt::format("Lost {} {}: down, cut off from the network, or every rank there is frozen.",
                     lost.size() == 1 ? "host" : "hosts", describe_list(lost));
}

std::string describe_answers(const std::vector<std::string>& answers,
                             const std::vector<std::string>& hosts) {
  std::map<std::string, std::vector<int>> ranks_with;
  for (std::size_t rank = 0; rank < answers.size(); ++rank) {
    ranks_with[answers[rank].empty() ? "no answer" : answers[rank]].push_back(
        static_cast<int>(rank));
  }
  std::vector<std::pair<std::string, std::vector<int>>> groups(ranks_with.begin(),
                                                               ranks_with.end());
  std::ranges::sort(groups, {}, [](const auto& group) {
    return std::pair(group.second.size(), group.second.front());
  });
  std::vector<std::string> lines;
  lines.reserve(groups.size());
  for (const auto& [answer, ranks] : groups) {
    lines.push_back(fmt::format("{}: {}", describe_ranks(ranks, hosts), answer));
  }
  return "  " + describe_list(lines, 8, "\n  ");
}

}  // namespace roundel
