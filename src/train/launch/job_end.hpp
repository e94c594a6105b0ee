// The three ways in which a job ends early: the ranks agree to end it after bad input; one rank
// aborts it after a failure that the library reports; or a file operation outlasts its deadline.
#pragma once

#include <functional>
#include <string>

#include "base/exit_status.hpp"
#include "base/text.hpp"
#include "roundel/context.hpp"
#include "roundel/options.hpp"
#include "train/launch/console.hpp"

namespace roundel::train {

/// Thrown on every rank at the same point, once one of them has printed the reason.
struct JobEnded {
  int status;
};

/// Runs `work` on every rank. If it throws InputError or SystemError on any, the first of those
/// ranks prints the message, and all throw JobEnded with status 2 or 1. A null `context` stands for
/// MPI_COMM_WORLD. If a rank is late, the report calls the operation `name`.
void on_all_ranks(Context* context, const std::function<void()>& work,
                  const char* name = "start-up");

/// The first rank of MPI_COMM_WORLD on which `condition` holds, or -1. Every rank must call this.
int first_rank_where(bool condition);

/// Prints the message and aborts the job, unless another thread is doing so already. Any thread may
/// call this. The caller must have escaped any users' text in the message.
[[noreturn]] void end_job(const std::string& message);

/// The handler for Options::on_failure while MPI is running.
[[noreturn]] void end_job_after(const Failure& failure);
/// The handler while MPI starts or ends. It exits, and the launcher ends the other ranks.
[[noreturn]] void end_process_after(const Failure& failure);

inline Options on_failure(void (*handler)(const Failure&)) {
  Options options;
  options.on_failure = handler;
  return options;
}

/// The seconds after which a wait for a file is warned of, and given up. They are a little under
/// the library's limits, so that the rank which is stuck names the path before the others report a
/// late gradient.
struct FileWaitLimits {
  explicit FileWaitLimits(const Options& options);

  double warning;
  double timeout;
};

/// Limits a file operation, which cannot be interrupted when its file system has stalled. While one
/// exists, a long wait gives a warning, and then ends the job. All share one watchdog thread, so
/// unlike a CallDeadline, which starts its own, one costs only two locks and may be used in a step.
class FileDeadline {
 public:
  /// `purpose` ends a sentence that begins "waited 60 s", and names the path.
  explicit FileDeadline(std::string purpose);
  FileDeadline(const FileDeadline&) = delete;
  FileDeadline& operator=(const FileDeadline&) = delete;
  ~FileDeadline();

  /// Starts the thread that watches every FileDeadline of the process. Call it once.
  static void start_watching(const Context& context);
  /// Call it before that context is destroyed.
  static void stop_watching();

 private:
  struct Watchdog;

  std::string purpose_;
  double waited_ = 0;
};

}  // namespace roundel::train
