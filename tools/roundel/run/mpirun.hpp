// What an elastic job knows of Open MPI's mpirun: its flags, and its reports of a failure.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/elastic_launch.hpp"
#include "roundel/run/host_list.hpp"

namespace roundel::tool {

/// Returns whether one of the words is Open MPI's mpirun.
bool runs_mpirun(const CommandLine& command);

/// The user's command, which names neither hosts nor a number of ranks.
class MpirunCommand {
 public:
  /// Throws UsageError if the command has no mpirun, or chooses hosts or ranks itself.
  explicit MpirunCommand(const CommandLine& command);

  CommandLine job(const HostList& hosts, const ElasticLaunch& launch) const;
  /// Runs `program` once on each host, with the host's index as its last argument. Of the user's
  /// flags it keeps those that decide how a host is reached, and in which folder a rank starts.
  CommandLine probe(const std::vector<std::string>& hosts, const CommandLine& program) const;

  /// Returns the position, in the user's command, of the program that mpirun starts.
  std::size_t program_index() const { return program_index_; }
  /// Returns whether each host's ranks are known to follow those of the host before it.
  bool numbers_ranks_in_order() const { return numbers_ranks_in_order_; }

 private:
  CommandLine launcher_;  ///< It ends with mpirun, which a wrapper such as `env` may precede.
  CommandLine rest_;
  CommandLine connection_flags_;
  CommandLine folder_flags_;
  std::size_t program_index_ = 0;
  bool numbers_ranks_in_order_ = true;
};

/// Has every later mpirun end its job once a host has been silent for this long. The kernels
/// exchange TCP keepalives on mpirun's own connections, so a busy host does not pass for a lost
/// one.
void set_mpirun_host_timeout(int seconds);

/// What mpirun and train have said about why a job failed. Hosts have the names that they used.
class FailureReport {
 public:
  /// Takes the job's standard error, in pieces of any size.
  void read(std::string_view errors);
  /// The mpirun of Open MPI 5.0 exits with 0 when it ends a job because of a lost host.
  int true_status(int status) const;

  std::vector<std::string> lost_hosts;
  std::optional<std::string> crashed_host;
  std::optional<int> crashed_rank;

 private:
  void read_line(std::string_view line);

  std::string unfinished_line_;
  bool is_from_mpirun_ = false;
};

}  // namespace roundel::tool
