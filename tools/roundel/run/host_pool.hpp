// The policy of an elastic job: which hosts to ask, which to use, and which to blame and leave out.
// It starts no process and reads no clock.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "roundel/run/host_list.hpp"
#include "roundel/run/mpirun.hpp"

namespace roundel::tool {

struct ProbeResult {
  std::string host;
  std::string own_name = {};  ///< This is what the host calls itself. It is empty if it is silent.
  std::optional<bool> sees_folder = {};
  std::string problem = {};
  bool was_asked = true;  ///< A probe that could not be started says nothing about the host.

  bool has_answered() const { return !own_name.empty(); }
};

/// What follows from a failure.
struct Blame {
  std::vector<std::string> messages;  ///< They name the hosts that are now left out.
  /// A host's first loss since the last checkpoint is free, and so is the first failure with new
  /// hosts. Later ones count as restarts, since the job itself may be their cause.
  bool is_free = false;
  bool blames_new_hosts = false;
};

class HostPool {
 public:
  /// `own_name` is that of the host which runs mpirun.
  HostPool(ElasticArguments arguments, std::string own_name)
      : arguments_(std::move(arguments)), own_name_(std::move(own_name)) {}

  void set_list(const HostList& hosts);
  void record(const ProbeResult& result, Clock::time_point now);
  /// Makes every host that has answered a candidate that must be asked again.
  void forget_answers();

  /// These return the hosts that are due for a probe: new ones, and those that were silent. While
  /// the run's folder is missing, the latter include the hosts that answered without it.
  std::vector<std::string> unasked_hosts(Clock::time_point now) const;
  std::vector<std::string> silent_hosts(Clock::time_point now) const;

  /// Returns the hosts for a launch in the order of their ranks, or none if the job must wait. It
  /// keeps to the hosts of the last launch where it can.
  HostList choose() const;
  /// Says why the listed hosts that choose() cannot use are missing, or returns "".
  std::string describe_missing(Clock::time_point now) const;
  /// Says what the job waits for, while choose() returns no hosts.
  std::string describe_wait(Clock::time_point now) const;

  void record_launch(HostList hosts) { launched_ = std::move(hosts); }
  const HostList& launched() const { return launched_; }
  bool sees_folder(const std::string& host) const { return hosts_.at(host).sees_folder; }
  /// Says why the running job should save and be launched again, or returns "".
  std::string reason_to_resize() const;

  /// Notes that the last launch has saved a newer checkpoint.
  void record_progress();
  /// Leaves out the hosts that the failure of the last launch points to.
  Blame blame(const FailureReport& report, Clock::time_point now);

 private:
  enum class State { unasked, answers, silent };

  struct Host {
    int slots = 0;  ///< It is 0 once the host has left the list.
    State state = State::unasked;
    std::string own_name;
    std::string problem;
    bool sees_folder = false;  ///< This is its last answer, however old.
    Clock::time_point next_probe;
    Clock::time_point cooldown_end;
    std::chrono::seconds cooldown{0};
    std::optional<Clock::time_point> last_crash;
    bool is_joining = false;  ///< It has answered while it was not part of the job.
    bool has_worked = false;  ///< It has helped to make a checkpoint since it last failed.
    bool was_lost = false;    ///< It has been lost since the last checkpoint.
  };

  std::vector<std::string> due_hosts(State state, Clock::time_point now) const;
  Blame blame_new_hosts(const std::optional<std::string>& crashed, Clock::time_point now);
  HostList usable_hosts() const;
  /// Returns a host that saw the run's folder, if none of those that answer does.
  std::optional<std::string> missing_folder_host() const;
  /// Returns the host of the last launch that mpirun or a rank calls `name`.
  std::optional<std::string> find_launched(const std::string& name) const;
  std::optional<std::string> find_crashed(const FailureReport& report) const;
  std::string leave_out(const std::string& name, const std::string& cause, Clock::time_point now);

  ElasticArguments arguments_;
  std::string own_name_;
  std::map<std::string, Host> hosts_;
  std::vector<std::string> listed_;
  HostList launched_;
  std::optional<std::string> folder_host_;  ///< This is the last host to have seen the folder.
  bool has_blamed_new_hosts_ = false;       ///< It has done so since the last checkpoint.
};

}  // namespace roundel::tool
