#include "train/launch/console.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>

#include "base/output_queue.hpp"
#include "data/formats/strings.hpp"
#include "roundel/launch.hpp"

namespace roundel::train {
namespace {

using namespace std::chrono_literals;

constexpr const char* erase_line = "\r\x1b[K";

/// The queue is never destroyed, because its thread may be blocked at exit.
template <int Descriptor>
OutputQueue& output_queue() {
  static auto* const queue =
      new OutputQueue(Descriptor, OutputQueue::Writer::resident, 1 << 20,
                      "({} lines were dropped while this output was blocked)\n");
  return *queue;
}

/// Waiting briefly for each write keeps the lines of both outputs in order on a terminal.
constexpr std::chrono::milliseconds line_wait = 250ms;
std::atomic<bool> progress_is_drawn{false};

void erase_progress() {
  if (progress_is_drawn.exchange(false)) output_queue<STDOUT_FILENO>().push(erase_line, line_wait);
}

int columns_of(int descriptor) {
  if (::isatty(descriptor) == 0) return 0;
  winsize size{};
  return ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

bool has_launcher() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (std::getenv(name) != nullptr) return true;
  }
  return false;
}

/// Returns a descriptor that stays open, so that the width can be read again after a resize, or -1.
int open_terminal() {
  const char* kind = std::getenv("TERM");
  if (kind == nullptr || std::string(kind) == "dumb" || ::isatty(STDOUT_FILENO) == 0) return -1;
  if (!has_launcher()) return STDOUT_FILENO;
  // mpirun gives each rank a pseudo-terminal even when its own output is a file or a pipe.
  std::error_code ignored;
  const std::string output =
      std::filesystem::read_symlink("/proc/" + std::to_string(mpirun_process()) + "/fd/1", ignored);
  if (!output.starts_with("/dev/pts/") && !output.starts_with("/dev/tty")) return -1;
  return ::open(output.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
}

}  // namespace

void print_line(const std::string& text) {
  erase_progress();
  output_queue<STDOUT_FILENO>().push(escape_controls(text) + "\n", line_wait);
}

void print_progress(const std::string& text, bool in_place) {
  const std::string line = in_place ? erase_line + text : text + "\n";
  if (output_queue<STDOUT_FILENO>().push_if_idle(line) && in_place) progress_is_drawn = true;
}

void warn(const Context& context, const std::string& message) {
  erase_progress();
  context.log(LogLevel::warning, escape_controls(message));
}

void print_warning(const std::string& message) {
  output_queue<STDERR_FILENO>().push("warning: " + escape_controls(message) + "\n", line_wait);
}

void print_error(const std::string& message) { print_error_report(escape_controls(message)); }

void print_error_report(const std::string& report) {
  erase_progress();
  // The process may be ended straight after this, so the write is given more time.
  output_queue<STDERR_FILENO>().push("error: " + report + "\n", 5s);
}

bool flush_output(std::chrono::milliseconds limit) {
  return output_queue<STDOUT_FILENO>().flush(limit);
}

int terminal_columns() {
  static const int terminal = open_terminal();
  return columns_of(terminal);
}

}  // namespace roundel::train
