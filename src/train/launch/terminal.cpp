#include "train/launch/terminal.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>

#include "data/formats/files.hpp"
#include "roundel/launch.hpp"

namespace roundel::train {
namespace {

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

std::string link_target(const std::string& path) {
  std::array<char, 4096> target{};
  const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
  return {target.data(), length < 0 ? 0 : static_cast<std::size_t>(length)};
}

/// Where mpirun's own output goes, if it is an ancestor of this process.
std::string launcher_output() {
  const int id = mpirun_process();
  return id > 0 ? link_target("/proc/" + std::to_string(id) + "/fd/1") : "";
}

}  // namespace

int terminal_columns() {
  const char* kind = std::getenv("TERM");
  if (kind == nullptr || std::string(kind) == "dumb" || ::isatty(STDOUT_FILENO) == 0) return 0;
  if (!has_launcher()) return columns_of(STDOUT_FILENO);
  // mpirun gives each rank a pseudo-terminal even when its own output is a file or a pipe.
  const std::string output = launcher_output();
  if (!output.starts_with("/dev/pts/") && !output.starts_with("/dev/tty")) return 0;
  const data::Descriptor terminal(
      ::open(output.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  return columns_of(terminal.number());
}

}  // namespace roundel::train
