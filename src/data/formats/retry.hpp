// Tells a failing system from bad input, and retries file operations while the system fails.
#pragma once

#include <chrono>
#include <string>

namespace roundel::data {

/// Whether an errno blames the system and may pass, as EIO, ESTALE, ETIMEDOUT, ENOMEM and EMFILE
/// do. A wrong path, a missing permission and a full disk do not count.
bool is_system_fault(int code);
/// Whether it is ENOSPC or EDQUOT. A writer must make room rather than wait.
bool is_out_of_room(int code);
/// The test for readers, which accepts both kinds: a read runs out of room only if a file system's
/// own cache does, as with FUSE.
bool is_read_fault(int code);
/// The same for a path that was just seen, whose absence is a fault of the system too.
bool is_read_fault_or_missing(int code);
/// The same for a file that has been read before, so that no errno can be the input's fault.
inline bool is_any_error(int code) { return code != 0; }

using FaultTest = bool (*)(int code);

/// Throws InputError if ROUNDEL_FILE_RETRY is set to anything but a number of seconds.
void check_retry_setting();

/// Growing pauses between attempts, for ROUNDEL_FILE_RETRY seconds from the first pause.
class Backoff {
 public:
  /// Sleeps and returns true, or returns false once the time is up.
  bool pause();
  /// Throws SystemError.
  [[noreturn]] void give_up(const std::string& path, int code) const;

 private:
  std::chrono::steady_clock::time_point start_;
  int pauses_ = 0;
};

/// Calls `attempt`, which returns 0 or an errno, until it succeeds or fails for a reason that
/// `is_fault` rejects, and returns that result. Throws SystemError, naming `path`, if the fault
/// outlasts ROUNDEL_FILE_RETRY.
template <class Attempt>
int retry(const std::string& path, const Attempt& attempt, FaultTest is_fault = is_system_fault) {
  for (Backoff backoff;;) {
    const int code = attempt();
    if (code == 0 || !is_fault(code)) return code;
    if (!backoff.pause()) backoff.give_up(path, code);
  }
}

}  // namespace roundel::data
