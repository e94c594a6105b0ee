#include "train/launch/job_end.hpp"

#include <fmt/ranges.h>
#include <mpi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "roundel/launch.hpp"
#include "train/launch/agreement.hpp"

namespace roundel::train {
namespace {

/// Long enough for the rank that found a fault to collect what the others were doing.
constexpr std::chrono::milliseconds finders_time{3000};
/// mpirun takes two seconds to kill ranks that do not end by themselves.
constexpr int launchers_time_ms = 2500;

/// Returns on the first thread only.
void take_charge() {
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
    // Without a thread to fall back on, leave at once.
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
    if (waited >= launchers_time_ms) {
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
  std::this_thread::sleep_for(std::chrono::milliseconds(200));  // For the alarm to be heard.
  abort_through_mpi();
}

}  // namespace

void end_job(const std::string& message) {
  take_charge();
  print_error_report(message);
  abort_through_mpi();
}

void end_job_after(const Failure& failure) {
  take_charge();
  if (!failure.lost_hosts.empty()) end_job_without_lost_hosts(failure);
  if (!failure.found_here) {
    // The finder ends the job when it has had its say. This is for when it does not.
    std::this_thread::sleep_for(finders_time);
    print_error_report(failure.message);
  }
  abort_through_mpi();
}

void end_process_after(const Failure&) {
  take_charge();
  std::_Exit(status_failed);
}

}  // namespace roundel::train
