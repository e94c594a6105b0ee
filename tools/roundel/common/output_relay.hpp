// Copies a child's output from a pipe to one of this process's own streams, without ever blocking.
// The child's pipe stays open when the stream's reader has gone, which mpirun would not survive.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <string>
#include <string_view>
#include <utility>

namespace roundel::tool {

class OutputRelay {
 public:
  explicit OutputRelay(int target) : target_(target) {}
  OutputRelay(const OutputRelay&) = delete;
  OutputRelay& operator=(const OutputRelay&) = delete;
  ~OutputRelay() { read_from(-1); }

  /// Takes ownership of the read end of a pipe, in place of the last one.
  void read_from(int source) {
    if (source_ >= 0) ::close(source_);
    source_ = source;
    if (source_ >= 0) ::fcntl(source_, F_SETFL, O_NONBLOCK);
  }
  /// Queues text of this process's own.
  void append(std::string_view text) { backlog_ += text; }

  /// Returns what has arrived from the child, after passing on as much as the target takes.
  std::string transfer() {
    std::string arrived;
    if (source_ >= 0 && backlog_.size() < max_backlog) {
      // As much as a pipe holds, so one read empties it and a flood cannot keep signals waiting.
      std::array<char, 1 << 16> block;
      const ssize_t size = ::read(source_, block.data(), block.size());
      if (size == 0) read_from(-1);
      if (size > 0) arrived.assign(block.data(), size);
    }
    backlog_ += arrived;
    std::size_t sent = 0;
    for (pollfd room{target_, POLLOUT, 0}; sent < backlog_.size() && ::poll(&room, 1, 0) > 0;) {
      // A pipe that has room takes this much without blocking.
      const ssize_t size = ::write(target_, backlog_.data() + sent,
                                   std::min<std::size_t>(backlog_.size() - sent, PIPE_BUF));
      if (size < 0 && errno == EAGAIN) break;
      if (size < 0 && errno == EPIPE) reader_has_gone_ = true;
      sent = size < 0 ? backlog_.size() : sent + size;
    }
    backlog_.erase(0, sent);
    return arrived;
  }

  /// The events after which transfer() has something to do.
  pollfd input() const { return {backlog_.size() < max_backlog ? source_ : -1, POLLIN, 0}; }
  pollfd output() const { return {has_backlog() ? target_ : -1, POLLOUT, 0}; }
  bool has_backlog() const { return !backlog_.empty(); }
  bool reader_has_gone() const { return reader_has_gone_; }

 private:
  /// Beyond this the child waits for a slow reader, as it would without a relay.
  static constexpr std::size_t max_backlog = 1 << 20;

  int source_ = -1;
  int target_;
  std::string backlog_;
  bool reader_has_gone_ = false;
};

}  // namespace roundel::tool
