#include "base/log.hpp"

#include <pthread.h>
#include <spdlog/details/log_msg.h>
#include <spdlog/pattern_formatter.h>
#include <unistd.h>

#include <array>
#include <sstream>

#include "base/output_queue.hpp"
#include "base/text.hpp"

namespace roundel {
namespace {

OutputQueue* new_error_queue() {
  return new OutputQueue(STDERR_FILENO, OutputQueue::Writer::on_demand, std::size_t{64} << 10,
                         "roundel: {} messages were dropped while standard error was blocked\n");
}

OutputQueue& error_queue() {
  // A forked child has lost the writer thread, so it gets a queue of its own.
  static OutputQueue* queue = [] {
    pthread_atfork(nullptr, nullptr, [] { queue = new_error_queue(); });
    return new_error_queue();
  }();
  return *queue;
}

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
  error_queue().push({text.data(), text.size()}, std::chrono::seconds(1));
}

}  // namespace roundel
