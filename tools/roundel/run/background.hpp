// Work that may hang, and so must not hold up the loop that relays output and takes signals.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <type_traits>
#include <utility>

#include "base/clock.hpp"
#include "data/formats/strings.hpp"
#include "roundel/common/launcher_process.hpp"
#include "roundel/run/run.hpp"

namespace roundel::tool {

/// Unlike that of std::async, this future can be abandoned while a file system is stalled.
template <class Work>
std::future<std::invoke_result_t<Work>> start_detached(Work work) {
  std::packaged_task<std::invoke_result_t<Work>()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

/// A command whose output is collected. It is killed, with all that it started, when this ends.
class BackgroundCommand {
 public:
  static constexpr std::size_t max_output_bytes = 8 << 20;

  BackgroundCommand(LauncherProcess& launcher, CommandLine command, std::chrono::seconds timeout)
      : launcher_(launcher),
        process_(launcher.start_beside(std::move(command), output_.pipe.write_end.number(),
                                       errors_.pipe.write_end.number())),
        deadline_(Clock::now() + timeout) {}
  BackgroundCommand(const BackgroundCommand&) = delete;
  BackgroundCommand& operator=(const BackgroundCommand&) = delete;
  ~BackgroundCommand() { launcher_.end_beside(process_); }

  /// Collects output, and returns whether the command has ended, timed out or printed too much.
  bool is_over() {
    output_.collect();
    errors_.collect();
    return status() || Clock::now() >= deadline_ || output_.is_full() || errors_.is_full();
  }
  std::optional<int> status() const { return launcher_.status_of(process_); }
  bool has_flooded() const { return output_.is_full() || errors_.is_full(); }
  const std::string& output() const { return output_.text; }

  /// Returns the first paragraph of its standard error as one line, without Open MPI's rules.
  std::string complaint() const {
    constexpr std::size_t max_length = 300;
    std::string joined;
    for (std::string_view rest = errors_.text; !rest.empty() && joined.size() < max_length;) {
      const std::string_view line = data::trimmed(data::take_line(rest));
      if (line.find_first_not_of('-') != std::string_view::npos) {
        joined.append(joined.empty() ? "" : " ").append(line);
      } else if (!joined.empty()) {
        break;
      }
    }
    // A last sentence that only introduces the next paragraph is left out.
    if (joined.ends_with(':')) joined = joined.substr(0, joined.rfind(". "));
    return joined.substr(0, max_length);
  }

 private:
  struct Stream {
    Stream() { ::fcntl(pipe.read_end.number(), F_SETFL, O_NONBLOCK); }

    bool is_full() const { return text.size() > max_output_bytes; }
    void collect() {
      // A writer that has filled the pipe gets a moment to go on, or a long list would crawl.
      std::array<char, 1 << 16> block;
      pollfd input{pipe.read_end.number(), POLLIN, 0};
      for (ssize_t size = 0; !is_full() && ::poll(&input, 1, size >= PIPE_BUF ? 5 : 0) > 0;) {
        size = ::read(input.fd, block.data(), block.size());
        if (size <= 0) break;
        text.append(block.data(), size);
      }
    }

    Pipe pipe;
    std::string text;
  };

  LauncherProcess& launcher_;
  Stream output_;
  Stream errors_;
  pid_t process_;
  Clock::time_point deadline_;
};

}  // namespace roundel::tool
