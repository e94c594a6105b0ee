// Keeps other jobs out of a run's folder. The kernel holds the lock, so the lock ends with the
// process, and the file that stays behind means nothing. The exception is a node that crashes or
// freezes: an NFSv3 server keeps that node's locks, so a requeued Slurm job takes its own lock
// over, and so does the next launch by a `roundel run` that chooses the hosts.
#pragma once

#include <chrono>
#include <string>

#include "data/formats/files.hpp"

namespace roundel::train {

class FolderLock {
 public:
  static constexpr const char* file_name = ".lock";

  /// Throws InputError, naming the holder, if the folder is still locked after `timeout`, and
  /// SystemError if the file system fails. Only a job that resumes passes a timeout above zero.
  FolderLock(const std::string& folder, std::chrono::milliseconds timeout);

  /// The warning is empty unless the lock was taken over, or the file system has no locks.
  const std::string& warning() const { return warning_; }

  /// Returns false if the folder was deleted or replaced, or another job took the lock over. Throws
  /// SystemError if the file system fails.
  bool is_held() const;
  /// Returns whether a later launch by the same `roundel run` has claimed the folder.
  bool is_superseded() const;
  /// Returns whether an earlier job, on a host that was cut off, may still have files open here.
  bool may_have_orphans() const { return may_have_orphans_; }
  /// Throws SystemError unless the lock is held. Call this before each save.
  void check() const {
    if (!is_held()) throw_lost("");
  }
  /// Throws the SystemError that reports a lost folder, with `suffix` added to its message.
  [[noreturn]] void throw_lost(const std::string& suffix) const;

 private:
  /// Returns 0, or the errno of flock().
  int try_lock();

  std::string subject_;
  std::string path_;
  data::Descriptor file_;
  std::string warning_;
  bool may_have_orphans_ = false;
};

}  // namespace roundel::train
