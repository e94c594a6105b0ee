// Requests to save and stop, which come from a signal or from the job's time limit.
//
// A rank that learns of a request tells its neighbours in the binomial graph, in messages that no
// rank waits for. So a step without a request only reads the clock. Ranks may hear of a request at
// different steps, and they vote in each step to find the first at which all have heard.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "roundel/context.hpp"
#include "train/launch/signals.hpp"

namespace roundel::train {

/// When a job must have ended, because of --time-limit or the end of its Slurm allocation.
struct Deadline {
  /// This is somewhat before the limit, which leaves the launcher time to start and to end the job.
  std::chrono::steady_clock::time_point time;
  bool from_slurm = false;
};

/// The earlier of `time_limit`, which counts from the start of the process, and the end of the
/// Slurm allocation. Throws InputError.
std::optional<Deadline> find_deadline(std::optional<double> time_limit,
                                      const std::function<void(const std::string&)>& warn);

/// Only the thread that trains may use this.
class StopRequest {
 public:
  /// The context must span MPI_COMM_WORLD. Every rank must call this, and rank 0's deadline counts.
  StopRequest(Context& context, std::optional<Deadline> deadline);

  /// From now on, signals ask for a stop instead of ending the process, and rank 0 says so at once.
  void listen();

  /// Sets how long before the deadline to begin stopping.
  void set_time_to_stop(double seconds) { time_to_stop_ = seconds; }

  /// Asks for a stop because this rank cannot read its data.
  void report_unreadable_data() { data_is_unreadable_ = true; }

  /// Whether this rank knows of a request. It never blocks. Call it often, as it forwards requests.
  bool pending();

  /// Returns the same cause on all ranks if any has a request. Every rank must call this.
  std::optional<std::string> agree();

  /// Receives the notices that are still on their way, as MPI_Finalize requires. Every rank must
  /// call this, last of all.
  void close();

 private:
  /// If the ranks have different causes, the one that is later in this list is reported.
  enum Cause {
    none,
    another_rank,
    time_limit,
    slurm_end,
    user_signal,
    closed_pipe,
    hang_up,
    interrupt,
    termination,
    unreadable_data
  };

  static Cause cause_of_signal(int number);
  static std::string describe(Cause cause);
  Cause local_cause() const;
  void announce(Cause cause);
  void send_notices();
  bool receive_notices();

  Context& context_;
  std::optional<Deadline> deadline_;
  double time_to_stop_ = 0;
  bool data_is_unreadable_ = false;
  Cause cause_ = none;
  std::chrono::steady_clock::time_point next_probe_;
  bool has_sent_ = false;
  int notices_received_ = 0;
  std::atomic<bool> announced_{false};
  std::optional<StopSignalWatcher> watcher_;  ///< Declared last, as its thread uses the others.
};

}  // namespace roundel::train
