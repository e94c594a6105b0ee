// Preloaded into `train`, this makes its file operations fail or stall. An operation is named by
// its call and its path below ROUNDEL_TEST_FAULT_FOLDER, with # for each number: "fsync
// out/a#.partial".
//
//   ROUNDEL_TEST_FAULT_LOG    A file that gets a line for each operation, and "injected".
//   ROUNDEL_TEST_FAULT        The operation at which the fault begins.
//   ROUNDEL_TEST_FAULT_SKIP   How often that operation works first.
//   ROUNDEL_TEST_FAULT_ERRNO  The error. Without one, the operation never returns.
//   ROUNDEL_TEST_FAULT_SPAN   "once", "operation" (it always fails from then on) or "all" (all do).
//   ROUNDEL_TEST_FAULT_RANK   The only rank that has the fault.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string>

namespace {

std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

// These two use system calls, which bypass the wrappers below.
std::string link_target(const std::string& link) {
  std::array<char, 4096> target{};
  ::syscall(SYS_readlinkat, AT_FDCWD, link.c_str(), target.data(), target.size() - 1);
  return target.data();
}

void log_line(const std::string& text) {
  const std::string line = text + "\n";
  const long file = ::syscall(SYS_openat, AT_FDCWD, variable("ROUNDEL_TEST_FAULT_LOG").c_str(),
                              O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  ::syscall(SYS_write, file, line.data(), line.size());
  ::syscall(SYS_close, file);
}

std::string by_name(long argument) {
  const char* path = reinterpret_cast<const char*>(argument);
  return *path == '/' ? path : link_target("/proc/self/cwd") + "/" + path;
}

std::string by_descriptor(long argument) {
  return link_target("/proc/self/fd/" + std::to_string(static_cast<int>(argument)));
}

std::string by_listing(long argument) {
  return by_descriptor(::dirfd(reinterpret_cast<DIR*>(argument)));
}

/// Returns an empty name unless the path is in `out` or `data` of the folder.
std::string operation_of(const char* call, const std::string& path) {
  const std::string folder = variable("ROUNDEL_TEST_FAULT_FOLDER") + "/";
  if (!path.starts_with(folder + "out") && !path.starts_with(folder + "data")) return {};
  std::string name = std::string(call) + " ";
  for (const char letter : path.substr(folder.size())) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || name.back() != '#') name += is_digit ? '#' : letter;
  }
  return name;
}

/// Returns the errno that the call must fail with, or 0.
int fault_of(const char* call, const std::string& path) {
  static std::atomic<int> seen{0};
  static std::atomic<bool> has_begun{false};
  const std::string operation = operation_of(call, path);
  const std::string rank = variable("OMPI_COMM_WORLD_RANK", "0");
  if (operation.empty() || variable("ROUNDEL_TEST_FAULT_RANK", rank.c_str()) != rank) return 0;
  log_line(operation);
  const bool is_chosen = operation == variable("ROUNDEL_TEST_FAULT");
  const std::string span = variable("ROUNDEL_TEST_FAULT_SPAN");
  if (is_chosen && seen++ == std::stoi(variable("ROUNDEL_TEST_FAULT_SKIP", "0"))) {
    has_begun = true;
    log_line("injected");
  } else if (!has_begun || !(span == "all" || (span == "operation" && is_chosen))) {
    return 0;
  }
  const int code = std::stoi(variable("ROUNDEL_TEST_FAULT_ERRNO", "0"));
  if (code != 0) return code;
  for (;;) ::pause();
}

}  // namespace

// Every one of these calls takes at most four arguments, each in a register of its own.
#define WRAP(call, path, failure)                                               \
  extern "C" long faulty_##call(long a, long b, long c, long d) __asm__(#call); \
  long faulty_##call(long a, long b, long c, long d) {                          \
    static const auto real =                                                    \
        reinterpret_cast<decltype(&faulty_##call)>(::dlsym(RTLD_NEXT, #call));  \
    const int before = errno;                                                   \
    const int code = fault_of(#call, path);                                     \
    errno = code != 0 ? code : before;                                          \
    return code != 0 ? (failure) : real(a, b, c, d);                            \
  }

WRAP(open64, by_name(a), -1)
WRAP(open, by_name(a), -1)
WRAP(openat64, by_name(b), -1)
WRAP(openat, by_name(b), -1)
WRAP(stat64, by_name(a), -1)
WRAP(stat, by_name(a), -1)
WRAP(lstat64, by_name(a), -1)
WRAP(lstat, by_name(a), -1)
WRAP(mkdir, by_name(a), -1)
WRAP(rename, by_name(a), -1)
WRAP(unlink, by_name(a), -1)
WRAP(remove, by_name(a), -1)
WRAP(readlink, by_name(a), -1)
WRAP(symlink, by_name(b), -1)
WRAP(opendir, by_name(a), 0)
WRAP(readdir64, by_listing(a), 0)
WRAP(readdir, by_listing(a), 0)
WRAP(fstat64, by_descriptor(a), -1)
WRAP(read, by_descriptor(a), -1)
WRAP(pread64, by_descriptor(a), -1)
WRAP(write, by_descriptor(a), -1)
WRAP(pwrite64, by_descriptor(a), -1)
WRAP(fsync, by_descriptor(a), -1)
WRAP(fdatasync, by_descriptor(a), -1)
WRAP(ftruncate64, by_descriptor(a), -1)
WRAP(flock, by_descriptor(a), -1)
WRAP(close, by_descriptor(a), -1)
