// Records the files that some work has looked at, to tell later whether its result still holds.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "data/formats/files.hpp"

namespace roundel::data {

/// The stamp of a file that was read, or of a folder that was listed, is its size, its times and
/// its real path. That of a path which was only asked about is its type. Failures are SystemErrors.
class FileStamps {
 public:
  FileStamps() = default;
  /// Parses what bytes() returned. Throws DamagedIndex, naming `source`.
  FileStamps(std::string_view bytes, const std::string& source);

  /// Stamps a path as it is now, unless it has a stamp already.
  void add(const std::string& path, FileUse use);
  /// Does the same before the path is read. A second write within one tick of the file system's
  /// clock would leave a stamp as it is, so this waits until the last write's tick is over.
  void add_settled(const std::string& path, FileUse use);

  /// Returns the first path that no longer fits its stamp.
  std::optional<std::string> find_changed() const;
  /// Returns a few of the stamps that hold times. They tell whether another rank sees the very same
  /// files, without every rank asking the file system about all of them.
  FileStamps sample() const;
  std::string bytes() const;

 private:
  std::map<std::pair<FileUse, std::string>, std::string> stamps_;
};

}  // namespace roundel::data
