// Carries a communicator's messages between its processes, over abstract Unix sockets: these have
// no file to leave behind, and can be slept on. Nothing blocks. Callers hold the machine's lock.
#pragma once

#include <poll.h>

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "support/gpu_double/descriptor.hpp"

namespace roundel::gpu_double {

enum class Channel : std::int32_t { greeting, collective, sent, received };

/// Names one message, from or to `peer`.
struct Address {
  std::int32_t peer;
  Channel channel;
  std::uint64_t sequence;

  bool operator<(const Address& other) const {
    return std::tie(peer, channel, sequence) < std::tie(other.peer, other.channel, other.sequence);
  }
};

struct Message {
  std::string label;
  std::string data;
};

class Mesh {
 public:
  Mesh(std::string name, int rank, int size);

  void send(const Address& to, const std::string& label, std::span<const std::byte> data = {});
  bool has(const Address& from) const { return inbox_.contains(from); }
  Message take(const Address& from) { return std::move(inbox_.extract(from).mapped()); }
  /// Whether the peer has closed its end, so that nothing more will come.
  bool has_lost(int peer) const { return lost_[peer]; }
  /// Whether all that was sent has left this process.
  bool is_flushed() const;

  /// Moves what it can, and adds what to sleep on. True if some peer is not listening yet.
  bool pump(std::vector<pollfd>& sleep_on);

 private:
  struct Outlet {
    Descriptor socket;
    std::deque<std::string> queue;
    std::size_t written = 0;
  };
  struct Inlet {
    Descriptor socket;
    int peer = -1;
    std::string unread;
  };

  void write_to(int peer);
  /// Returns false once the other end has closed.
  bool read_from(Inlet& inlet);

  std::string name_;
  int rank_;
  Descriptor listener_;
  std::vector<Outlet> outlets_;
  std::vector<Inlet> inlets_;
  std::vector<bool> lost_;
  std::map<Address, Message> inbox_;
};

}  // namespace roundel::gpu_double
