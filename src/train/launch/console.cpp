#include "train/launch/console.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "data/formats/printable.hpp"

namespace roundel::train {
namespace {

using namespace std::chrono_literals;

constexpr const char* erase_line = "\r\x1b[K";

/// A queue of text for one descriptor. It is never destroyed, as its thread may be blocked at exit.
class OutputQueue {
 public:
  explicit OutputQueue(int descriptor) : descriptor_(descriptor) {
    std::thread([this] { run(); }).detach();
  }

  /// Waits briefly for the write, which keeps the lines of both outputs in order on a terminal.
  void push(const std::string& text, std::chrono::milliseconds limit) {
    constexpr std::size_t max_queued_bytes = 1 << 20;
    std::unique_lock lock(mutex_);
    if (queued_.size() > max_queued_bytes) {
      ++dropped_lines_;
      return;
    }
    queued_ += text;
    changed_.notify_all();
    if (!blocked_) blocked_ = !changed_.wait_for(lock, limit, [&] { return is_idle(); });
  }

  bool push_if_idle(const std::string& text) {
    const std::lock_guard lock(mutex_);
    if (!is_idle()) return false;
    queued_ = text;
    changed_.notify_all();
    return true;
  }

  bool flush(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, limit, [&] { return is_idle(); });
  }

 private:
  bool is_idle() const { return !writing_ && queued_.empty(); }

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return !queued_.empty(); });
      std::string text = std::exchange(queued_, {});
      if (const int dropped = std::exchange(dropped_lines_, 0); dropped > 0) {
        text += fmt::format("({} lines were dropped while this output was blocked)\n", dropped);
      }
      writing_ = true;
      lock.unlock();
      write(text);
      lock.lock();
      writing_ = false;
      if (is_idle()) blocked_ = false;
      changed_.notify_all();
    }
  }

  // This does not use stdio, whose lock a blocked write would keep from exit().
  void write(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = ::write(descriptor_, text.data(), text.size());
      if (written >= 0) {
        text.remove_prefix(written);
      } else if (errno == EAGAIN) {
        pollfd output{descriptor_, POLLOUT, 0};
        ::poll(&output, 1, -1);
      } else if (errno != EINTR) {
        return;  // Nobody can read it. A closed pipe also raises SIGPIPE, which stops the run.
      }
    }
  }

  const int descriptor_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string queued_;
  int dropped_lines_ = 0;
  bool writing_ = false;
  bool blocked_ = false;  ///< A caller has waited in vain, so later ones do not wait.
};

template <int Descriptor>
OutputQueue& output_queue() {
  static auto* const queue = new OutputQueue(Descriptor);
  return *queue;
}

constexpr std::chrono::milliseconds line_wait = 250ms;
std::atomic<bool> progress_is_drawn{false};

void erase_progress() {
  if (progress_is_drawn.exchange(false)) output_queue<STDOUT_FILENO>().push(erase_line, line_wait);
}

}  // namespace

void print_line(const std::string& text) {
  erase_progress();
  output_queue<STDOUT_FILENO>().push(data::printable(text) + "\n", line_wait);
}

void print_progress(const std::string& text, bool in_place) {
  const std::string line = in_place ? erase_line + text : text + "\n";
  if (output_queue<STDOUT_FILENO>().push_if_idle(line) && in_place) progress_is_drawn = true;
}

void warn(const Context& context, const std::string& message) {
  erase_progress();
  context.log(LogLevel::warning, data::printable(message));
}

void print_warning(const std::string& message) {
  output_queue<STDERR_FILENO>().push("warning: " + data::printable(message) + "\n", line_wait);
}

void print_error(const std::string& message) { print_error_report(data::printable(message)); }

void print_error_report(const std::string& report) {
  erase_progress();
  // The process may be ended straight after this, so the text gets longer to go out.
  output_queue<STDERR_FILENO>().push("error: " + report + "\n", 5s);
}

bool flush_output(std::chrono::milliseconds limit) {
  return output_queue<STDOUT_FILENO>().flush(limit);
}

}  // namespace roundel::train
