// Spreads one rank's wish to save and stop to all the others.
//
// The wish goes to rank 0, and from there to everyone, in messages that nobody waits for. So a step
// without one costs a look at the clock. Ranks learn of it at different steps; Replica::step()
// finds the first step at which all know. Only the thread that trains may use this.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <string>

#include "roundel/context.hpp"
#include "train/launch/stop_signals.hpp"
#include "train/launch/time_limit.hpp"

namespace roundel::train {

/// The exit status of a run that stopped on request, with a checkpoint: sysexits.h's EX_TEMPFAIL.
constexpr int status_stopped = 75;

class StopRequest {
 public:
  /// The context must span MPI_COMM_WORLD. Every rank must call this, and rank 0's deadline counts.
  StopRequest(Context& context, std::optional<Deadline> deadline);

  /// From now on, signals ask for a stop instead of ending the process, and rank 0 says so at once.
  void listen();

  /// How long before the deadline to begin stopping.
  void set_lead(double seconds) { lead_ = seconds; }

  /// Asks for a stop because this rank cannot read its data.
  void report_unreadable_data() { data_is_unreadable_ = true; }

  /// Whether this rank knows of a wish to stop. Never blocks. Call it often: it passes the word on.
  bool pending();

  /// Why any rank wants to stop, if one does. Every rank must call this, and all get one answer.
  std::optional<std::string> agree();

  /// Receives the notices that are still on their way, as MPI_Finalize requires. Every rank must
  /// call this, last of all.
  void close();

 private:
  /// Of several causes, the later one is reported.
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
  Cause own_cause() const;
  void announce(Cause cause);
  bool receive_notices();
  void send_notices();

  Context& context_;
  std::optional<Deadline> deadline_;
  double lead_ = 0;
  bool data_is_unreadable_ = false;
  Cause cause_ = none;
  std::chrono::steady_clock::time_point next_look_;
  bool has_sent_ = false;
  int notices_received_ = 0;
  std::atomic<bool> announced_{false};
  std::optional<StopSignalWatcher> watcher_;  ///< Last, because its thread uses the rest.
};

}  // namespace roundel::train
