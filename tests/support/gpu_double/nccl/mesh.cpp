#include "support/gpu_double/nccl/mesh.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>

namespace roundel::gpu_double {
namespace {

struct Header {
  Address from;
  std::size_t label_bytes;
  std::size_t data_bytes;
};

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

Descriptor new_socket() { return {socket(AF_UNIX, SOCK_STREAM | socket_flags, 0), "socket"}; }

/// Applies bind or connect to a rank's address.
template <class Action>
bool at_address(Action action, const Descriptor& socket, const std::string& name, int rank) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  (name + '-' + std::to_string(rank)).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return action(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

Mesh::Mesh(std::string name, int rank, int size)
    : name_(std::move(name)), rank_(rank), listener_(new_socket()), outlets_(size), lost_(size) {
  if (!at_address(bind, listener_, name_, rank)) {
    violation("two communicators were given one unique id and rank");
  }
  require_success(listen(listener_.get(), size) == 0, "listen");
}

void Mesh::send(const Address& to, const std::string& label, std::span<const std::byte> data) {
  const std::string_view bytes(reinterpret_cast<const char*>(data.data()), data.size());
  if (to.peer == rank_) {
    inbox_[to] = {label, std::string(bytes)};
    return;
  }
  const Header header{{rank_, to.channel, to.sequence}, label.size(), data.size()};
  std::string& frame = outlets_[to.peer].queue.emplace_back();
  frame.append(reinterpret_cast<const char*>(&header), sizeof header).append(label).append(bytes);
}

bool Mesh::is_flushed() const {
  return std::all_of(outlets_.begin(), outlets_.end(),
                     [](const Outlet& outlet) { return outlet.queue.empty(); });
}

bool Mesh::pump(std::vector<pollfd>& sleep_on) {
  while (listener_.is_open()) {
    if (inlets_.size() + std::count(lost_.begin(), lost_.end(), true) + 1 == outlets_.size()) {
      listener_ = {};
    } else if (const int accepted = accept4(listener_.get(), nullptr, nullptr, socket_flags);
               accepted >= 0) {
      inlets_.push_back({{accepted, "accept4"}, -1, {}});
    } else {
      sleep_on.push_back({listener_.get(), POLLIN, 0});
      break;
    }
  }
  for (auto inlet = inlets_.begin(); inlet != inlets_.end();) {
    if (read_from(*inlet)) {
      sleep_on.push_back({inlet->socket.get(), POLLIN, 0});
      ++inlet;
    } else {
      if (inlet->peer >= 0) lost_[inlet->peer] = true;
      inlet = inlets_.erase(inlet);
    }
  }
  bool unconnected = false;
  for (int peer = 0; peer < static_cast<int>(outlets_.size()); ++peer) {
    write_to(peer);
    const Outlet& outlet = outlets_[peer];
    if (outlet.queue.empty()) continue;
    unconnected |= !outlet.socket.is_open();
    sleep_on.push_back({outlet.socket.get(), POLLOUT, 0});
  }
  return unconnected;
}

void Mesh::write_to(int peer) {
  Outlet& outlet = outlets_[peer];
  if (lost_[peer]) outlet.queue.clear();
  if (!outlet.queue.empty() && !outlet.socket.is_open()) {
    Descriptor attempt = new_socket();
    if (!at_address(connect, attempt, name_, peer)) return;
    outlet.socket = std::move(attempt);
  }
  while (!outlet.queue.empty()) {
    const std::string& frame = outlet.queue.front();
    const ssize_t sent = ::send(outlet.socket.get(), frame.data() + outlet.written,
                                frame.size() - outlet.written, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) return;
    // After any other failure the peer has gone, which its inlet will show.
    outlet.written = sent < 0 ? frame.size() : outlet.written + sent;
    if (outlet.written == frame.size()) {
      outlet.queue.pop_front();
      outlet.written = 0;
    }
  }
}

bool Mesh::read_from(Inlet& inlet) {
  std::array<char, 1 << 16> block;
  ssize_t length = 0;
  while ((length = recv(inlet.socket.get(), block.data(), block.size(), 0)) > 0) {
    inlet.unread.append(block.data(), length);
  }
  const bool is_open = length < 0 && errno == EAGAIN;
  for (Header header{}; inlet.unread.size() >= sizeof header;) {
    std::memcpy(&header, inlet.unread.data(), sizeof header);
    const std::size_t data_start = sizeof header + header.label_bytes;
    if (inlet.unread.size() < data_start + header.data_bytes) break;
    inlet.peer = header.from.peer;
    inbox_[header.from] = {inlet.unread.substr(sizeof header, header.label_bytes),
                           inlet.unread.substr(data_start, header.data_bytes)};
    inlet.unread.erase(0, data_start + header.data_bytes);
  }
  return is_open;
}

}  // namespace roundel::gpu_double
