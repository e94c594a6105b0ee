// The liveness probe finds out which rank is at fault. A stalled collective cannot tell that rank
// from those that are waiting for it, so the probe pings every rank. Those that are only waiting
// reply with their flight recorder. This file gives protocol/prober.hpp a clock and MPI. Only the
// driving thread uses it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "comm/protocol/prober.hpp"
#include "comm/transport/control_channel.hpp"
#include "comm/transport/hierarchy.hpp"

namespace roundel {

class LivenessProbe {
 public:
  /// `reply` says what this rank is doing, and is never empty.
  LivenessProbe(const Communicator& global, std::function<std::string()> reply);

  /// Pings every other rank, and forgets the replies to earlier pings.
  void ping();
  /// Replies to the others' pings, passes pings and replies on, and collects the replies to its
  /// own.
  void serve();
  const protocol::Prober& state() const { return prober_; }
  Duration gathering_time() const { return protocol::Prober::gathering_time(global_.size()); }
  /// Returns whether another rank is pinging too, and is the one to report what it finds.
  bool other_rank_reports() const;
  /// Collective, at a clean close. Sends nothing more, and receives every ping and reply that is
  /// still on its way, since some MPI libraries fail in MPI_Finalize if a message is left.
  void finish(CommHierarchy& hierarchy);

 private:
  void send_packets();

  const Communicator& global_;
  ControlChannel channel_;
  protocol::Prober prober_;
  bool finishing_ = false;
};

/// Times a ping so that its replies are in when a wait reaches a limit.
class ProbeSchedule {
 public:
  enum class State { pending, concluded, other_rank_reports };

  /// Call this repeatedly during a wait. A shorter `waited` than before means a new wait.
  State advance(LivenessProbe& liveness_probe, int rank, Duration waited, Duration limit);

 private:
  std::uint64_t ping_number_ = 0;  ///< It is 0 until the ping has been sent.
  Duration last_waited_{0};
  Duration listened_{0};
};

/// Returns the hosts on which every rank is unresponsive. `hosts` has an entry for each rank.
std::vector<std::string> find_lost_hosts(const std::vector<int>& unresponsive,
                                         const std::vector<std::string>& hosts);

/// Returns a sentence on why those ranks may not have replied, as rank `me` sees it.
std::string explain_unresponsive(const std::vector<int>& unresponsive, int me,
                                 const std::vector<std::string>& hosts);

/// Returns an indented line for each different reply, with the ranks that gave it, and only a few
/// lines however large the job. The rarest replies come first, as they point to the fault.
std::string describe_replies(RankGroups replies, const std::vector<std::string>& hosts);

}  // namespace roundel
