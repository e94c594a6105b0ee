#include "base/log.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <pthread.h>
#include <spdlog/details/log_msg.h>
#include <spdlog/pattern_formatter.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <sstream>
#include <system_error>
#include <utility>

#include "base/text.hpp"
#include "base/thread.hpp"

namespace roundel {
namespace {

/// Writes to standard error on a thread of its own, because a full pipe or a frozen file blocks the
/// writer for ever. It bypasses stdio, whose lock such a thread would keep from the program.
class ErrorStream {
 public:
  static ErrorStream& of_process() {
    // It is never destroyed, since exit handlers log. A forked child has lost the thread.
    static ErrorStream* stream = [] {
      pthread_atfork(nullptr, nullptr, [] { stream = new ErrorStream; });
      return new ErrorStream;
    }();
    return *stream;
  }

  /// Normally returns when the text is written, so that it is out before the process can end.
  void write(const std::string& text) {
    std::unique_lock lock(mutex_);
    if (blocked_ && backlog_.size() >= largest_backlog) {
      ++dropped_;
      return;
    }
    backlog_ += text;
    const std::uint64_t goal = ++queued_;
    if (!std::exchange(writing_, true)) {
      try {
        start_thread_without_signals("roundel log", [this] { drain(); }).detach();
      } catch (const std::system_error&) {
        lock.unlock();
        return drain();  // A process that is out of threads must still be able to say so.
      }
    }
    if (blocked_) return;
    if (!wake_.wait_for(lock, longest_wait, [&] { return written_ >= goal; })) blocked_ = true;
  }

 private:
  static constexpr std::size_t largest_backlog = std::size_t{64} << 10;
  static constexpr Duration longest_wait = std::chrono::seconds(1);

  void drain() {
    std::unique_lock lock(mutex_);
    while (!backlog_.empty()) {
      std::string text = std::exchange(backlog_, {});
      if (dropped_ > 0) {
        text += fmt::format("roundel: {} messages were dropped while standard error was blocked\n",
                            std::exchange(dropped_, 0));
      }
      const std::uint64_t reached = queued_;
      lock.unlock();
      write_all(text);
      lock.lock();
      written_ = reached;
      wake_.notify_all();
    }
    writing_ = blocked_ = false;
  }

  static void write_all(std::string_view text) {
    while (!text.empty()) {
      const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
      if (written >= 0) {
        text.remove_prefix(written);
      } else if (errno == EAGAIN) {
        pollfd stream{STDERR_FILENO, POLLOUT, 0};
        ::poll(&stream, 1, -1);
      } else if (errno != EINTR) {
        return;
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::string backlog_;
  std::uint64_t queued_ = 0;  ///< Counts messages, like the next two.
  std::uint64_t written_ = 0;
  std::uint64_t dropped_ = 0;
  bool writing_ = false;
  bool blocked_ = false;
};

}  // namespace

Log::Log(int rank, LogLevel level) : level_(level), name_("rank " + std::to_string(rank)) {}

void Log::write(LogLevel level, const std::string& message) const {
  static constexpr std::array levels{spdlog::level::trace, spdlog::level::debug,
                                     spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  if (!shows(level) || message.empty()) return;
  spdlog::pattern_formatter formatter("[%T.%e roundel %n] %l: %v");
  spdlog::memory_buf_t text;
  // Ranks share one terminal, so each line carries the rank.
  std::istringstream lines(message);
  for (std::string line; std::getline(lines, line);) {
    line = escape_controls(line);
    formatter.format({name_, levels.at(static_cast<std::size_t>(level)), line}, text);
  }
  ErrorStream::of_process().write({text.data(), text.size()});
}

}  // namespace roundel
