#include "roundel/launch.hpp"

#include <fmt/core.h>
#include <mpi.h>

#include <utility>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "comm/health/failure_handler.hpp"
#include "comm/health/first_contact.hpp"
#include "comm/health/turns.hpp"
#include "comm/health/watchdog.hpp"
#include "comm/transport/launcher.hpp"
#include "comm/transport/mpi_error.hpp"

namespace roundel {
namespace {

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
        watchdog_(options_, [this](Watchdog::Silence silence) { check(silence); }) {}

 private:
  void check(Watchdog::Silence silence) const {
    const std::string wait = fmt::format("waited {} {}", describe_duration(silence.now), purpose_);
    if (silence.has_just_reached(options_.timeout + turn_to_speak(rank_))) {
      const Failure failure{"gave up (ROUNDEL_TIMEOUT): " + wait, /*found_here=*/true, {}};
      log_.write(LogLevel::error, failure.message);
      call_failure_handler(options_, failure, log_);
    } else if (silence.has_just_reached(start_up_warning(options_)) && speaks_for_many(rank_)) {
      log_.write(LogLevel::warning, wait);
    }
  }

  const std::string purpose_;
  const Options options_;
  const int rank_ = launcher_rank();
  const Log log_{rank_, options_.log_level};
  Watchdog watchdog_;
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
    int level = 0;
    int size = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
    check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size), "MPI_Comm_size");
    if (tasks > 1 && size == 1) {
      MPI_Finalize();
      refuse_lone_tasks(tasks);
    }
  }
  make_first_contact(options);
}

}  // namespace roundel
