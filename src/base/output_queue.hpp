// Writes text to a descriptor from a background thread, because a full pipe or a frozen file blocks
// the writer for ever. It bypasses stdio, whose lock such a writer would keep from exit().
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>

#include "base/clock.hpp"

namespace roundel {

/// Any thread may call any method. Never destroy a queue, as its writer may be blocked at exit.
class OutputQueue {
 public:
  enum class Writer {
    on_demand,  ///< For the library: the thread takes no signals, and ends when it is idle.
    resident,   ///< For a program: the thread has its creator's signal mask, so SIGPIPE arrives.
  };

  /// A blocked queue drops whatever exceeds `max_bytes`, and later writes `drop_notice`, in which
  /// "{}" stands for the number of messages lost.
  OutputQueue(int descriptor, Writer writer, std::size_t max_bytes, const char* drop_notice);

  /// Waits up to `limit` for the write, so that the text is normally out before the process can
  /// end. Once a caller has waited in vain, later ones do not wait until the queue has drained.
  void push(const std::string& text, Duration limit);
  /// Never waits, and drops the text if anything is still being written.
  bool push_if_idle(const std::string& text);
  /// Returns false if the queue has not drained after `limit`.
  bool flush(Duration limit);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void enqueue(Lock& lock, const std::string& text);
  void drain(Lock& lock);

  const int descriptor_;
  const Writer writer_;
  const std::size_t max_bytes_;
  const char* const drop_notice_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string backlog_;
  std::uint64_t queued_ = 0;  ///< This counts messages, as do the next two.
  std::uint64_t written_ = 0;
  std::uint64_t dropped_ = 0;
  bool writing_ = false;
  bool blocked_ = false;
};

}  // namespace roundel
