// The hosts that a job may use, from --hostfile or --host-discovery-script, as they change.
#pragma once

#include <future>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "roundel/run/background.hpp"
#include "roundel/run/run.hpp"

namespace roundel::tool {

struct HostSlots {
  std::string name;
  int slots = 0;

  bool operator==(const HostSlots&) const = default;
};
using HostList = std::vector<HostSlots>;

int total_slots(const HostList& hosts);

/// Reads the host files of Open MPI, MPICH, Horovod and PBS. A name can hold nothing that mpirun,
/// ssh or a shell would interpret. Throws UsageError, which names the line.
HostList parse_host_list(std::string_view text, std::optional<int> slots_per_host);

/// Lists the hosts again and again, without ever blocking.
class HostDiscovery {
 public:
  HostDiscovery(const ElasticArguments& arguments, LauncherProcess& launcher);

  /// Returns the first list, and then each new one that two listings in a row agree on, since a
  /// file may be caught half written. Throws UsageError if the first listing fails. A later failure
  /// is logged, and changes nothing.
  std::optional<HostList> poll();

 private:
  /// These return nothing while the listing is under way, and throw if it has failed.
  std::optional<std::string> read_file(const std::string& path);
  std::optional<std::string> run_script(const std::string& script);

  const ElasticArguments& arguments_;
  LauncherProcess& launcher_;
  std::string subject_;
  std::future<std::string> file_;
  std::optional<BackgroundCommand> script_;
  Clock::time_point next_listing_;
  Clock::time_point file_deadline_;
  std::optional<HostList> accepted_;
  std::optional<HostList> last_seen_;
  bool is_failing_ = false;
};

}  // namespace roundel::tool
