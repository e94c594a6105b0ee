#include "comm/health/binding.hpp"

#include <fmt/core.h>

#include <map>
#include <set>

#include "base/text.hpp"

namespace roundel {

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
    const int idle = place.allowance.cores - used;
    // A remainder that cannot be shared out evenly is no fault, unless ranks are short of a core.
    if (idle <= 0 || (idle < usage.ranks && used >= usage.ranks)) continue;
    const std::string flag =
        place.allowance.launcher == Launcher::srun
            ? fmt::format("Pass --cpus-per-task={} to srun",
                          std::max(place.allowance.cores / usage.ranks, 1))
            : "Pass --bind-to none to mpirun, or --map-by slot:PE=N for N cores a rank";
    return fmt::format(
        "the launcher bound the {} on {} to {} of the job's {} cores there, and the "
        "rest lie idle. {}",
        usage.ranks == 1 ? "rank" : "ranks", escape_controls(place.host), used,
        place.allowance.cores, flag);
  }
  return {};
}

}  // namespace roundel
