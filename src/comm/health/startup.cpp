#include "comm/health/startup.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "comm/health/timeouts.hpp"
#include "comm/health/watchdog.hpp"
#include "comm/settings/settings.hpp"
#include "comm/transport/launcher.hpp"
#include "comm/transport/mpi_session.hpp"
#include "comm/transport/topology.hpp"

namespace roundel {
namespace {

/// Open MPI alternates among the interfaces that it believes to work, so one barrier proves little.
constexpr int connection_barriers = 8;
constexpr Duration min_connection_timeout = std::chrono::seconds(5);

/// Returns a text such as "eth0 10.0.0.1, docker0 172.17.0.1".
std::string describe_interfaces() {
  std::vector<std::string> found;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return "unknown";
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    if ((each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    std::array<char, INET_ADDRSTRLEN> address{};
    ::inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr,
                address.data(), address.size());
    found.push_back(fmt::format("{} {}", each->ifa_name, address.data()));
  }
  ::freeifaddrs(first);
  return found.empty() ? "none" : describe_list(found);
}

/// The watchdog keeps the time, so that a call into MPI which does not return is reported too.
class ConnectionDeadline final : public WaitPolicy {
 public:
  ConnectionDeadline(int rank, Options options)
      : rank_(rank),
        options_(std::move(options)),
        watchdog_(options_, [this](WatchdogTimer::Stall stall) { on_stall(stall); }) {}

  Duration spin_time() const override { return {}; }
  void check(Duration, const std::vector<int>&) override {
    if (has_given_up_) throw CommunicationError(cause_);
  }

 private:
  void on_stall(WatchdogTimer::Stall stall) {
    const Duration limit = std::max(call_timeout(options_), min_connection_timeout);
    if (stall.has_just_reached(limit + report_delay(rank_))) {
      cause_ =
          fmt::format("gave up ({}): {}", call_timeout_name(options_), describe_wait(stall.now));
      log_.write(LogLevel::error, cause_);
      call_failure_handler(options_, {cause_, /*found_here=*/true, {}}, log_);
      has_given_up_ = true;
    } else if (logs_common_warnings(rank_) && stall.now < limit &&
               stall.has_just_reached(connection_warning_time(options_))) {
      log_.write(LogLevel::warning, describe_wait(stall.now));
    }
  }

  std::string describe_wait(Duration waited) const {
    return fmt::format(
        "waited {} at start-up for the first contact between the hosts, though every rank has "
        "started MPI. The interfaces of {} are: {}. {}",
        describe_duration(waited), escape_controls(find_host_name(options_.host_name)),
        describe_interfaces(), connection_advice);
  }

  const int rank_;
  const Options options_;
  const Log log_{rank_, options_.log_level};
  std::string cause_;  ///< It is set before `has_given_up_`.
  std::atomic<bool> has_given_up_{false};
  WatchdogTimer watchdog_;
};

/// The other programs of `mpirun a : b` may have started MPI without Roundel.
bool launched_with_other_programs() {
  const char* programs = std::getenv("OMPI_NUM_APP_CTX");
  return programs != nullptr && std::atoi(programs) > 1;
}

/// MPI connects two hosts only when they first exchange a message, and Open MPI waits for ever if
/// it has chosen an address that does not lead there. So this makes the first exchange under a
/// deadline. MPI_Init has just waited for every rank, so none can be late, and the limit is
/// `dead_after`.
void check_connectivity(const Options& given) {
  if (mpi_world_size() == 1 || launched_with_other_programs()) return;
  ConnectionDeadline deadline(mpi_rank(MPI_COMM_WORLD),
                              resolve_settings(given, process_environment()).options);
  for (int barrier = 0; barrier < connection_barriers; ++barrier) mpi_world_barrier(deadline);
  deadline.check({}, {});  // A failure that has been reported stands, even if the barriers ended.
}

[[noreturn]] void refuse_lone_tasks(int tasks) {
  throw SettingError(fmt::format(
      "srun started {} tasks that MPI cannot connect, so each would run alone. Use srun --mpi=pmix "
      "(srun --mpi=list shows whether your site has it), or mpirun inside the allocation. If they "
      "are meant to be separate, unset SLURM_STEP_NUM_TASKS.",
      tasks));
}

}  // namespace

class CallDeadline::Timer {
 public:
  // A bad variable leaves its option as it was; the Context is what reports it.
  Timer(std::string purpose, const Options& options)
      : purpose_(std::move(purpose)),
        options_(resolve_settings(options, process_environment()).options),
        watchdog_(options_, [this](WatchdogTimer::Stall stall) { check(stall); }) {}

 private:
  void check(WatchdogTimer::Stall stall) const {
    const std::string wait = fmt::format("waited {} {}", describe_duration(stall.now), purpose_);
    if (stall.has_just_reached(options_.timeout + report_delay(rank_))) {
      const Failure failure{"gave up (ROUNDEL_TIMEOUT): " + wait, /*found_here=*/true, {}};
      log_.write(LogLevel::error, failure.message);
      call_failure_handler(options_, failure, log_);
    } else if (stall.has_just_reached(startup_warning_time(options_)) &&
               logs_common_warnings(rank_)) {
      log_.write(LogLevel::warning, wait);
    }
  }

  const std::string purpose_;
  const Options options_;
  const int rank_ = launcher_rank();
  const Log log_{rank_, options_.log_level};
  WatchdogTimer watchdog_;
};

CallDeadline::CallDeadline(std::string purpose, const Options& options)
    : timer_(std::make_unique<Timer>(std::move(purpose), options)) {}

CallDeadline::~CallDeadline() = default;

// Open MPI 4 aborts tasks that it cannot connect inside MPI_Init, so they are refused before it.
// Other libraries make each a world of its own, which shows afterwards.
void start_mpi(const Options& options) {
  const int tasks = tasks_started_by_srun();
  if (tasks > 1 && !may_connect_srun_tasks()) refuse_lone_tasks(tasks);
  {
    const CallDeadline deadline(
        "at start-up in MPI_Init, for every rank to be launched and to reach it", options);
    mpi_init();
    if (tasks > 1 && mpi_world_size() == 1) {
      mpi_finalize();
      refuse_lone_tasks(tasks);
    }
  }
  check_connectivity(options);
}

void finalize_mpi_at_exit(Options options) {
  std::atomic<bool> has_given_up{false};
  // The program's own handler may refer to objects that are gone by now.
  options.on_failure = [&](const Failure&) { has_given_up = true; };
  const CallDeadline deadline("at exit in MPI_Finalize, for the other ranks to exit", options);
  if (!mpi_allows_threads()) return mpi_finalize();
  Worker worker("roundel exit");
  worker.post(mpi_finalize);
  worker.wait([&] { return has_given_up.load(); });
}

}  // namespace roundel
