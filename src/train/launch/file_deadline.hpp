// A limit on a file operation, which cannot be interrupted when its file system has stalled.
//
// The limit is a little under ROUNDEL_TIMEOUT. So the rank that is stuck names the path before the
// others, which wait for it, report a late gradient.
#pragma once

#include <string>

#include "roundel/context.hpp"

namespace roundel::train {

/// In seconds.
struct FileWaitLimits {
  explicit FileWaitLimits(const Options& options);

  double warning;
  double timeout;
};

/// While one exists, a long wait is a warning, and then ends the job. It costs two locks.
class FileDeadline {
 public:
  /// `purpose` ends a sentence that begins "waited 60 s", and names the path.
  explicit FileDeadline(std::string purpose);
  FileDeadline(const FileDeadline&) = delete;
  FileDeadline& operator=(const FileDeadline&) = delete;
  ~FileDeadline();

  /// Starts the thread that watches every FileDeadline of the process. Call it once.
  static void start_watching(const Context& context);
  /// Call it before that context is destroyed.
  static void stop_watching();

 private:
  struct Watchdog;

  std::string purpose_;
  double waited_ = 0;
};

/// "waited 60 s " and the purpose.
std::string describe_wait(double seconds, const std::string& purpose);

}  // namespace roundel::train
