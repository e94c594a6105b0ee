#include "train/launch/job_end.hpp"

#include <fmt/ranges.h>
#include <mpi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/rank_graph.hpp"
#include "data/formats/strings.hpp"
#include "roundel/launch.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

/// The rank that detects a failure gets this long to collect what the others were doing.
constexpr std::chrono::milliseconds report_grace_period{3000};
/// mpirun takes two seconds to kill ranks that do not end by themselves.
constexpr int mpirun_grace_period_ms = 2500;

/// Returns only on the first thread that calls it, so that one thread ends the job.
void claim_shutdown() {
  static std::atomic_flag taken;
  if (!taken.test_and_set()) return;
  for (;;) ::pause();
}

// MPI_Abort is what makes srun end the other tasks, but it waits for the launcher's consent, and
// MPI may be what is stuck.
[[noreturn]] void abort_through_mpi() {
  try {
    std::thread([] {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      std::_Exit(status_failed);
    }).detach();
    MPI_Abort(MPI_COMM_WORLD, status_failed);
  } catch (const std::system_error&) {
    // No thread could be started to limit MPI_Abort, so exit at once.
  }
  std::_Exit(status_failed);
}

// mpirun ends the ranks, and then waits for its daemon on the lost host until TCP gives up, which
// takes many minutes. Any gentler signal than SIGKILL crashes Open MPI 4.1 in that state. This rank
// will be gone by then, so a child sends it, using only what is safe after a fork.
void keep_mpirun_from_waiting() {
  const pid_t mpirun = mpirun_process();
  if (mpirun == 0 || ::fork() != 0) return;
  ::setsid();
  if (::syscall(SYS_close_range, 0, ~0U, 0) != 0) {
    for (int descriptor = 0; descriptor < 1024; ++descriptor) ::close(descriptor);
  }
  constexpr int step_ms = 20;
  const timespec step{0, step_ms * 1'000'000L};
  for (int waited = 0; ::kill(mpirun, 0) == 0; waited += step_ms) {
    if (waited >= mpirun_grace_period_ms) {
      ::kill(mpirun, SIGKILL);
      break;
    }
    ::nanosleep(&step, nullptr);
  }
  std::_Exit(0);
}

bool is_first_on_host() {
  const char* local_rank = std::getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  return local_rank != nullptr && std::atoi(local_rank) == 0;
}

struct World {
  World() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }
  int rank = 0;
  int size = 0;
};

[[noreturn]] void end_job_without_lost_hosts(const Failure& failure) {
  if (is_first_on_host()) keep_mpirun_from_waiting();
  if (!failure.found_here) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    std::_Exit(status_failed);
  }
  // `roundel run` looks for the start of this line.
  print_error(
      fmt::format("ending the job without {}. If the launcher does not return, it is "
                  "waiting for a lost host; kill it.",
                  fmt::join(failure.lost_hosts, ", ")));
  // Let the abort notice arrive. A waiting rank passes it on within 50 ms.
  std::this_thread::sleep_for(std::chrono::milliseconds(100 + 50 * flood_hops(World().size)));
  abort_through_mpi();
}

int allreduce_min(Context* context, int value, const char* name) {
  if (context != nullptr) {
    context->allreduce(Tensor(&value, {1}), Reduction::min, name);
    return value;
  }
  // A blocking call would spin on a core that a slower rank may need.
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return value;
}

double seconds_just_under(std::chrono::duration<double> limit) {
  return limit.count() - std::min(limit.count() / 3, 5.0);
}

}  // namespace

void on_all_ranks(Context* context, const std::function<void()>& work, const char* name) {
  std::string problem;
  int status = 0;
  try {
    work();
  } catch (const data::InputError& error) {
    problem = error.what();
    status = status_bad_input;
  } catch (const data::SystemError& error) {
    problem = error.what();
    status = status_failed;
  }
  const World world;
  // One minimum finds both the first rank that failed and its status, which is the last digit.
  constexpr int statuses = 3;
  const int first =
      allreduce_min(context, (status != 0 ? world.rank : world.size) * statuses + status, name);
  const int first_failed = first / statuses;
  if (first_failed == world.size) return;
  if (first_failed == world.rank) {
    if (first_failed > 0) {
      problem += context != nullptr
                     ? fmt::format(" (on rank {}, {})", world.rank, context->host_name(world.rank))
                     : fmt::format(" (on rank {})", world.rank);
    }
    print_error(problem);
  }
  throw JobEnded{first % statuses};
}

int first_rank_where(bool condition) {
  const World world;
  const int first = allreduce_min(nullptr, condition ? world.rank : world.size, "");
  return first == world.size ? -1 : first;
}

void end_job(const std::string& message) {
  claim_shutdown();
  print_error_report(message);
  abort_through_mpi();
}

void end_job_after(const Failure& failure) {
  claim_shutdown();
  if (!failure.lost_hosts.empty()) end_job_without_lost_hosts(failure);
  if (!failure.found_here) {
    // This rank ends the job only if the rank that detected the failure has not done so.
    std::this_thread::sleep_for(report_grace_period);
    print_error_report(failure.message);
  }
  abort_through_mpi();
}

void end_process_after(const Failure&) {
  claim_shutdown();
  std::_Exit(status_failed);
}

FileWaitLimits::FileWaitLimits(const Options& options)
    : warning(std::max(seconds_just_under(options.stall_warning), 10.0)),
      timeout(seconds_just_under(options.timeout)) {}

struct FileDeadline::Watchdog {
  /// It is never destroyed, since a stalled thread may still hold a deadline at exit.
  static Watchdog& instance() {
    static auto* const watchdog = new Watchdog;
    return *watchdog;
  }

  // Time is counted in ticks, so none passes while the process is suspended.
  void run(const Context& context) {
    const FileWaitLimits limits(context.options());
    const std::chrono::duration<double> tick(std::clamp(limits.timeout / 20, 0.01, 1.0));
    for (const auto stopped = stop.get_future();
         stopped.wait_for(tick) == std::future_status::timeout;) {
      const std::lock_guard lock(mutex);
      for (FileDeadline* deadline : deadlines) {
        const double before = std::exchange(deadline->waited_, deadline->waited_ + tick.count());
        const auto wait = [&] { return describe_wait(deadline->waited_, deadline->purpose_); };
        if (deadline->waited_ >= limits.timeout) {
          end_job("gave up (ROUNDEL_TIMEOUT): " + escape_controls(wait()));
        }
        if (before < limits.warning && limits.warning <= deadline->waited_) warn(context, wait());
      }
    }
  }

  std::mutex mutex;
  std::vector<FileDeadline*> deadlines;  ///< Oldest first.
  std::promise<void> stop;
  std::thread thread;
};

FileDeadline::FileDeadline(std::string purpose) : purpose_(std::move(purpose)) {
  Watchdog& watchdog = Watchdog::instance();
  const std::lock_guard lock(watchdog.mutex);
  watchdog.deadlines.push_back(this);
}

FileDeadline::~FileDeadline() {
  Watchdog& watchdog = Watchdog::instance();
  const std::lock_guard lock(watchdog.mutex);
  std::erase(watchdog.deadlines, this);
}

void FileDeadline::start_watching(const Context& context) {
  Watchdog::instance().thread = std::thread([&context] { Watchdog::instance().run(context); });
}

void FileDeadline::stop_watching() {
  Watchdog& watchdog = Watchdog::instance();
  watchdog.stop.set_value();
  if (watchdog.thread.joinable()) watchdog.thread.join();
}

}  // namespace roundel::train
