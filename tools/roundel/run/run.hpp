// `roundel run`: launches a job, and launches it again from its checkpoint if it fails.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace roundel::tool {

using CommandLine = std::vector<std::string>;

inline constexpr int max_slots = 1'000'000;

/// With a list of hosts, each launch takes those that answer. The flags are horovodrun's.
struct ElasticArguments {
  std::optional<std::string> hostfile;
  std::optional<std::string> discovery_script;
  int min_ranks = 1;
  int max_ranks = max_slots;
  std::optional<int> slots_per_host;
  /// The first cool-down lasts as long as the ranks on a cut-off host take to end by default.
  std::pair<int, int> cooldown_seconds{30, 1800};
  int host_timeout_seconds = 10;
  int start_timeout_seconds = 30;
  std::optional<int> wait_seconds;

  bool has_host_list() const { return hostfile || discovery_script; }
};

struct RunArguments {
  CommandLine command;
  int restarts = 3;          ///< This many may happen in a row without a newer checkpoint.
  double pause_seconds = 1;  ///< The pause doubles with each restart until there is progress.
  ElasticArguments elastic;
};

/// Returns the status to exit with. Throws UsageError for a command that cannot be run or resumed.
int run_with_restarts(const RunArguments& arguments);

}  // namespace roundel::tool
