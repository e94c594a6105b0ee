#include "roundel/run/elastic.hpp"

#include <fmt/core.h>

#include <array>
#include <random>
#include <set>

#include "base/exit_status.hpp"
#include "roundel/common/format.hpp"
#include "roundel/common/usage_error.hpp"
#include "roundel/run/host_pool.hpp"
#include "roundel/run/host_probes.hpp"
#include "roundel/run/restarts.hpp"

namespace roundel::tool {
namespace {

std::string name_of_this_host() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string describe_hosts(const HostList& hosts) {
  constexpr std::size_t max_named = 8;
  std::string text;
  for (std::size_t index = 0; index < std::min(hosts.size(), max_named); ++index) {
    text += fmt::format("{}{}:{}", index > 0 ? "," : "", hosts[index].name, hosts[index].slots);
  }
  if (hosts.size() > max_named) text += fmt::format(" and {} more", hosts.size() - max_named);
  return text;
}

class ElasticJob {
 public:
  ElasticJob(const RunArguments& arguments, LauncherProcess& launcher)
      : arguments_(arguments.elastic),
        launcher_(launcher),
        first_command_(arguments.command),
        resume_command_(
            with_resume_flag(arguments.command, launcher, first_command_.program_index())),
        out_(flag_value(arguments.command, "--out").value_or("")),
        restarts_(arguments, launcher),
        discovery_(arguments_, launcher),
        pool_(arguments_, name_of_this_host()),
        probes_(launcher, first_command_, out_, start_timeout_) {
    std::random_device random;
    launch_.run = std::uniform_int_distribution<unsigned long>(1)(random);
  }

  int run() {
    for (;;) {
      const HostList hosts = gather_hosts();
      if (launcher_.stop_signal() != 0) return stop_between_launches(launcher_);
      if (hosts.empty()) return status_failed;
      const int status = launch(hosts);
      if (status == 0) return 0;
      if (const std::optional<int> last_status = handle_end(status)) return *last_status;
    }
  }

 private:
  /// A host of the running job that the first check still waits for.
  struct Doubt {
    int misses = 0;
    std::optional<Clock::time_point> ask_again_at;
  };

  /// What is learnt while one launch runs.
  struct Watch {
    FailureReport report;
    std::optional<Clock::time_point> save_at;  ///< A resize waits no longer for the hosts below.
    std::set<std::string> awaited;
    bool is_resizing = false;
    bool was_asked_while_starting = false;
    Clock::time_point next_check;
    bool has_checked = false;  ///< Until then, the job counts as starting.
    std::map<std::string, Doubt> doubts;
    bool has_warned_of_probes = false;
  };

  /// Takes in a new list and the results of probes, and returns those. It never blocks.
  std::vector<ProbeResult> update(bool wants_hosts) {
    if (const std::optional<HostList> hosts = discovery_.poll()) {
      pool_.set_list(*hosts);
      has_list_ = true;
    }
    if (wants_hosts) {
      probes_.ask(pool_.unasked_hosts(Clock::now()));
      probes_.ask_silent(pool_.silent_hosts(Clock::now()));
    }
    return probes_.poll();
  }

  /// Polls until `is_done`, and returns false if a stop signal comes first.
  bool probe_until(const std::function<bool()>& is_done) {
    for (; launcher_.stop_signal() == 0; launcher_.poll_once()) {
      for (const ProbeResult& result : update(/*wants_hosts=*/true)) {
        pool_.record(result, Clock::now());
        has_had_answer_ = has_had_answer_ || result.has_answered();
      }
      if (has_list_ && is_done()) return true;
    }
    return false;
  }

  /// Returns hosts that have just answered, or none after a stop signal or --elastic-timeout.
  HostList gather_hosts() {
    const Clock::time_point start = Clock::now();
    for (;;) {
      pool_.forget_answers();
      // After a failure, a slow host is left behind, and joins when it has answered. Other launches
      // wait for every probe: the first may set the global batch, and a resize is for that host.
      const bool has_failed = launch_.number > 0 && !watch_.is_resizing;
      const Clock::time_point hurry_at =
          Clock::now() + std::chrono::seconds(arguments_.host_timeout_seconds);
      const auto has_heard_enough = [&] {
        return pool_.unasked_hosts(Clock::now()).empty() ||
               (has_failed && Clock::now() >= hurry_at && !pool_.choose().empty());
      };
      if (!probe_until(has_heard_enough)) return {};
      if (HostList hosts = pool_.choose(); !hosts.empty()) return hosts;
      if (!has_had_answer_) check_mpirun();
      if (!wait_for_hosts(start)) return {};
    }
  }

  /// No host would ever answer an mpirun that is missing or refuses its flags.
  void check_mpirun() {
    HostProbes here(launcher_, first_command_, "", start_timeout_);
    here.ask({"localhost"});
    for (; launcher_.stop_signal() == 0; launcher_.poll_once()) {
      const std::vector<ProbeResult> results = here.poll();
      if (results.empty()) continue;
      if (results[0].has_answered()) return;
      throw UsageError("mpirun cannot start a process even on this host: " + results[0].problem);
    }
  }

  bool wait_for_hosts(Clock::time_point start) {
    std::string last_said;
    bool has_given_up = false;
    const auto is_over = [&] {
      if (!pool_.choose().empty()) return true;
      const std::string awaited = pool_.describe_wait(Clock::now());
      const std::optional<int> limit = arguments_.wait_seconds;
      if (limit && Clock::now() >= start + std::chrono::seconds(*limit)) {
        log_line(launcher_, fmt::format("gave up after {} s (--elastic-timeout) of waiting for {}",
                                        *limit, awaited));
        has_given_up = true;
      } else if (awaited != last_said && pool_.unasked_hosts(Clock::now()).empty()) {
        log_line(launcher_, "waiting for " + awaited);
        last_said = awaited;
      }
      return has_given_up;
    };
    return probe_until(is_over) && !has_given_up;
  }

  int launch(const HostList& hosts) {
    const int ranks = total_slots(hosts);
    if (++launch_.number == 1) launch_.first_ranks = ranks;
    const std::string missing =
        ranks < arguments_.max_ranks ? pool_.describe_missing(Clock::now()) : "";
    log_line(launcher_, fmt::format("launching {} on {}{}{}", counted(ranks, "rank"),
                                    describe_hosts(hosts), missing.empty() ? "" : "; ", missing));
    pool_.record_launch(hosts);
    watch_ = {};
    watch_.next_check = Clock::now() + start_timeout_;
    const MpirunCommand& command = launch_.number == 1 ? first_command_ : resume_command_;
    const int reported = launcher_.run(command.job(hosts, launch_),
                                       [this](std::string_view errors) { observe(errors); });
    const int status = watch_.report.true_status(reported);
    if (status != 0) launcher_.end_leftovers();
    return status;
  }

  void observe(std::string_view errors) {
    watch_.report.read(errors);
    if (!watch_.report.lost_hosts.empty()) return launcher_.kill_after(abort_grace);
    if (launcher_.stop_signal() != 0) return;
    if (Clock::now() >= watch_.next_check) check_running_hosts();
    ask_doubtful_hosts();
    const bool may_grow = total_slots(pool_.launched()) < arguments_.max_ranks;
    for (const ProbeResult& result : update(may_grow)) record_while_running(result);
    if (!watch_.is_resizing) consider_resizing();
  }

  // A list often drops a host because it has died, and a request that is sent to a dead host
  // suspends the keepalives. So the hosts must answer first, or outlast the keepalives.
  void consider_resizing() {
    const std::string reason = pool_.reason_to_resize();
    if (reason.empty()) return watch_.save_at.reset();
    if (!watch_.save_at) {
      watch_.save_at = Clock::now() + std::chrono::seconds(arguments_.host_timeout_seconds + 2);
      const std::vector<std::string> names = running_hosts();
      watch_.awaited = {names.begin(), names.end()};
      probes_.ask(names);
    }
    if (!watch_.awaited.empty() && Clock::now() < *watch_.save_at) return;
    log_line(launcher_, reason + "; asking the job to save");
    launcher_.request_save();
    watch_.is_resizing = true;
    watch_.was_asked_while_starting = !watch_.has_checked;
  }

  std::vector<std::string> running_hosts() const {
    std::vector<std::string> names;
    for (const HostSlots& host : pool_.launched()) names.push_back(host.name);
    return names;
  }

  // Keepalives miss a host that is cut off while the job starts, so all are asked once afterwards.
  // Rank 0's host is asked until it has the run's folder, which may turn out to be on it alone.
  void check_running_hosts() {
    watch_.next_check = Clock::now() + start_timeout_;
    const std::vector<std::string> names = running_hosts();
    if (!std::exchange(watch_.has_checked, true)) {
      for (const std::string& name : names) watch_.doubts[name] = {};
      probes_.ask(names);
    } else if (!pool_.sees_folder(names[0])) {
      probes_.ask({names[0]});
    }
  }

  void ask_doubtful_hosts() {
    std::vector<std::string> names;
    for (auto& [name, doubt] : watch_.doubts) {
      if (!doubt.ask_again_at || Clock::now() < *doubt.ask_again_at) continue;
      doubt.ask_again_at.reset();
      names.push_back(name);
    }
    probes_.ask(names);
  }

  void record_while_running(const ProbeResult& result) {
    constexpr int max_misses = 2;
    const auto is_it = [&](const HostSlots& host) { return host.name == result.host; };
    if (result.has_answered() || std::ranges::none_of(pool_.launched(), is_it)) {
      watch_.doubts.erase(result.host);
      watch_.awaited.erase(result.host);
      return pool_.record(result, Clock::now());
    }
    if (!watch_.doubts.contains(result.host)) return;
    // A busy sshd refuses logins for a moment, so only misses that lie well apart count.
    Doubt& doubt = watch_.doubts[result.host];
    if (doubt.ask_again_at) return;
    doubt.ask_again_at = Clock::now() + std::chrono::seconds(arguments_.host_timeout_seconds);
    if (!result.was_asked) {
      if (std::exchange(watch_.has_warned_of_probes, true)) return;
      return log_line(launcher_, "cannot probe the hosts, but the job goes on: " + result.problem);
    }
    if (++doubt.misses < max_misses) return;
    log_line(launcher_, fmt::format("{} does not answer ({})", result.host, result.problem));
    watch_.report.lost_hosts.push_back(result.host);
  }

  /// Returns the status to exit with, or nothing if the job is to be launched again.
  std::optional<int> handle_end(int status) {
    FailureReport& report = watch_.report;
    const bool has_saved = watch_.is_resizing && status == status_stopped;
    if (restarts_.check_progress(has_saved) || has_saved) pool_.record_progress();
    if (launcher_.stop_signal() != 0) return restarts_.count_failure(status);
    if (has_saved) return std::nullopt;
    if (watch_.is_resizing && status == 128 + SIGUSR1 && report.lost_hosts.empty()) {
      log_line(launcher_,
               "the job did not save, because the request (SIGUSR1) killed it. Either it was still "
               "starting, or it does not handle that signal; a script must start train with exec");
      return watch_.was_asked_while_starting ? std::nullopt : restarts_.count_failure(status);
    }
    if (status == status_stopped) return restarts_.count_failure(status);
    if (!first_command_.numbers_ranks_in_order()) report.crashed_rank.reset();
    const Blame blame = pool_.blame(report, Clock::now());
    for (const std::string& message : blame.messages) log_line(launcher_, message);
    if (blame.is_free) return std::nullopt;
    return restarts_.count_failure(status, blame.blames_new_hosts);
  }

  const ElasticArguments& arguments_;
  const std::chrono::seconds start_timeout_{arguments_.start_timeout_seconds};
  LauncherProcess& launcher_;
  const MpirunCommand first_command_;
  const MpirunCommand resume_command_;
  const std::string out_;
  Restarts restarts_;
  HostDiscovery discovery_;
  HostPool pool_;
  HostProbes probes_;
  ElasticLaunch launch_;
  Watch watch_;
  bool has_list_ = false;
  bool has_had_answer_ = false;
};

}  // namespace

int run_elastic(const RunArguments& arguments, LauncherProcess& launcher) {
  const ElasticArguments& elastic = arguments.elastic;
  if (elastic.min_ranks > elastic.max_ranks) {
    throw UsageError(
        fmt::format("--min-np {} is more than --max-np {}", elastic.min_ranks, elastic.max_ranks));
  }
  if (const auto [shortest, longest] = elastic.cooldown_seconds; shortest > longest) {
    throw UsageError(fmt::format("--blacklist-cooldown-range takes the shorter time first: {} {}",
                                 longest, shortest));
  }
  set_mpirun_host_timeout(elastic.host_timeout_seconds);
  return ElasticJob(arguments, launcher).run();
}

}  // namespace roundel::tool
