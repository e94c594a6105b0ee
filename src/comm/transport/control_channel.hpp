// Short control messages between ranks: abort notices, liveness probes and the handshakes of send
// and recv. They go outside the order of collectives, so they reach a rank wherever it is waiting.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "comm/transport/communicator.hpp"

namespace roundel {

/// No method blocks. One thread at a time may use a channel.
class ControlChannel {
 public:
  enum class Tag { abort_notice = 911, liveness_probe, point_to_point };

  struct Message {
    int sender;
    std::string bytes;
  };

  ControlChannel(const Communicator& global, Tag tag)
      : global_(global), tag_(static_cast<int>(tag)) {}
  ControlChannel(const ControlChannel&) = delete;
  ControlChannel& operator=(const ControlChannel&) = delete;
  /// MPI cannot cancel a send, so the bytes of any message that has not left are never freed.
  ~ControlChannel();

  /// Sends as best it can. Up to about 3 KB leave without waiting for the receiver.
  void send(int peer, const std::string& bytes);
  bool has_sent_all();
  bool has_message() const { return probe().has_value(); }
  std::optional<Message> receive();
  /// These count the messages of this object alone.
  std::int64_t sent() const { return sent_; }
  std::int64_t received() const { return received_; }

 private:
  struct Outgoing {
    MPI_Request request = MPI_REQUEST_NULL;
    std::string bytes;
  };

  std::optional<MPI_Status> probe() const;

  const Communicator& global_;
  int tag_;
  std::int64_t sent_ = 0;
  std::int64_t received_ = 0;
  std::vector<std::unique_ptr<Outgoing>> outgoing_;
};

/// Tells the other ranks that one has failed. It floods the binomial graph: each rank passes the
/// first copy that it gets to its neighbours, so a dead or frozen rank keeps it from no other.
struct AbortNotice {
  int origin = 0;
  std::string message;
  std::vector<std::string> lost_hosts{};
  RankSet unresponsive{};      ///< These are sent nothing.
  bool is_user_abort = false;  ///< The program called abort(), so no rank need be dead.
  bool wants_replies =
      false;                  ///< The origin is still collecting the replies to its liveness probe.
  bool all_are_told = false;  ///< This copy's sender has sent an earlier one to every rank.
  int sender = -1;            ///< The rank that passed it on. It is not sent.

  auto fields() {
    return std::tie(origin, message, lost_hosts, unresponsive, is_user_abort, wants_replies,
                    all_are_told);
  }
};

struct NoticeOptions {
  std::vector<int> others{};  ///< These are told as well as the neighbours.
  /// Return only once this rank or another has sent the notice straight to every rank.
  bool must_reach_all = false;
  std::function<void()> meanwhile{};  ///< It is called during the waits.
};

/// Sends this rank's own notice, or passes another's on. Its waits are limited, so it returns even
/// if the other ranks are gone. It returns the neighbours whose copies have yet to arrive.
std::vector<int> send_abort_notice(const Communicator& global, AbortNotice notice,
                                   const NoticeOptions& options = {}) noexcept;
/// Waits up to a second for those copies, and discards all that have come. A copy that comes later
/// stays unreceived, on a communicator that is never freed or used again.
void discard_abort_notices(const Communicator& global, std::vector<int> awaited) noexcept;

/// Leaves the notice unreceived, so any thread that may call MPI may call this.
bool has_abort_notice(const Communicator& global);
std::optional<AbortNotice> receive_abort_notice(const Communicator& global);

}  // namespace roundel
