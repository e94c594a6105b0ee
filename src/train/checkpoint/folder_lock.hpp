// Keeps other jobs out of a run's folder. The kernel holds the lock, so it ends with the process,
// and the file that stays behind means nothing. The exception is a node that crashes or freezes:
// an NFSv3 server keeps its locks, so a requeued Slurm job takes over the one that it left there.
#pragma once

#include <chrono>
#include <string>

#include "data/formats/files.hpp"

namespace roundel::train {

class FolderLock {
 public:
  static constexpr const char* file_name = ".lock";

  /// Throws InputError, naming the holder, if the folder is still locked after `patience`, and
  /// SystemError if the file system fails. A job that does not resume passes no patience.
  FolderLock(const std::string& folder, std::chrono::milliseconds patience);

  /// Empty, unless the lock was taken over, or the file system has no locks to guard the folder.
  const std::string& warning() const { return warning_; }

  /// Throws SystemError if the lock file is no longer the one that this process locked, because
  /// the folder was deleted or replaced, or the lock was taken over. Call it before each save.
  void check() const;
  /// The same test as an answer. It throws SystemError only if the file system gives none.
  bool is_held() const;

 private:
  /// Returns 0, or the errno of flock().
  int try_lock();

  std::string subject_;
  std::string path_;
  data::Descriptor file_;
  std::string warning_;
};

}  // namespace roundel::train
