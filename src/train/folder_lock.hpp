// Keeps other jobs out of a run's folder. The kernel holds the lock, so it ends with the process,
// however that ends; the file that stays behind means nothing.
#pragma once

#include <chrono>
#include <string>

#include "data/files.hpp"

namespace roundel::train {

class FolderLock {
 public:
  static constexpr const char* file_name = ".lock";

  /// Throws InputError, naming the holder, if the folder is still locked after `patience`.
  FolderLock(const std::string& folder, std::chrono::milliseconds patience);

  /// Empty, unless the file system has no locks and the folder is therefore unguarded.
  const std::string& warning() const { return warning_; }

  /// Throws SystemError if the lock file is no longer the one that this process locked, because
  /// the folder was deleted or replaced, or the lock was taken over. Call it before each save.
  void check() const;

 private:
  std::string folder_;
  data::Descriptor file_;
  std::string warning_;
};

}  // namespace roundel::train
