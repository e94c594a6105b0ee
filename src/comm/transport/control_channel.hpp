// Short control messages between ranks: abort notices, liveness probes and the handshakes of send
// and recv. They go outside the order of collectives, so they reach a rank wherever it is waiting.
#pragma once

#include <mpi.h>

#include <cstdint>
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

/// Tells the other ranks that this one has failed.
struct AbortNotice {
  std::string message;
  std::vector<std::string> lost_hosts;
  bool is_user_abort = false;  ///< The program called abort(), so no rank need be dead.

  auto fields() { return std::tie(message, lost_hosts, is_user_abort); }
};

/// Sends the notice to all ranks but the `unresponsive` ones, which are in ascending order. It
/// returns within a second even if the others are gone.
void send_abort_notice(const Communicator& global, AbortNotice notice,
                       const std::vector<int>& unresponsive = {}) noexcept;

/// Leaves the notice unreceived, so any thread that may call MPI may call this.
bool has_abort_notice(const Communicator& global);
std::optional<AbortNotice> receive_abort_notice(const Communicator& global);

}  // namespace roundel
