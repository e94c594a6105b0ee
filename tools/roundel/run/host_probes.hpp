// Finds out which hosts answer, by having mpirun start a shell on them as it would start a rank.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "roundel/run/background.hpp"
#include "roundel/run/host_pool.hpp"
#include "roundel/run/mpirun.hpp"

namespace roundel::tool {

/// One silent host stalls a whole mpirun, so up to `max_running` hosts get one each. More than that
/// are asked in groups, and a group that fails is split.
class HostProbes {
 public:
  static constexpr std::size_t max_running = 32;

  /// `out` is the run's folder, or empty if it is not known.
  HostProbes(LauncherProcess& launcher, const MpirunCommand& mpirun, const std::string& out,
             std::chrono::seconds timeout);

  /// These pass over hosts that are being asked already. Hosts that are likely to stay silent are
  /// asked alone, and never hold up the others.
  void ask(std::vector<std::string> hosts);
  void ask_silent(const std::vector<std::string>& hosts);

  /// Starts probes, and returns the results of those that have ended. It never blocks.
  std::vector<ProbeResult> poll();

 private:
  using Group = std::vector<std::string>;

  /// Two mpiruns that share a folder for temporary files race to create and remove it.
  struct TemporaryFolder {
    explicit TemporaryFolder(const std::string& parent);
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder();

    std::string path;
  };

  struct Probe {
    Group hosts;
    std::optional<TemporaryFolder> folder;
    std::optional<BackgroundCommand> command;
  };

  void queue_in_groups(const Group& hosts, std::size_t groups);
  void start(std::deque<Group>& queue, std::vector<ProbeResult>& results);
  void finish(const Group& hosts, const BackgroundCommand& command,
              std::vector<ProbeResult>& results);

  LauncherProcess& launcher_;
  const MpirunCommand& mpirun_;
  CommandLine program_;
  std::chrono::seconds timeout_;
  std::set<std::string> asked_;
  std::deque<Group> queue_;
  std::deque<Group> silent_queue_;
  std::list<Probe> running_;
};

}  // namespace roundel::tool
