// Beside each NAME.index lies NAME.use, whose modification time is that of the index's last use. It
// holds the tag of the host that made the index, and then a plus sign once another has used it.
// The index itself is never touched, since a stale handle is only replaced if its times are equal.
#pragma once

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <optional>
#include <string>

#include "data/formats/files.hpp"

namespace roundel::data {

constexpr std::size_t host_tag_digits = 16;

inline std::string host_tag() {
  utsname system{};
  ::uname(&system);
  const char* chosen = std::getenv("ROUNDEL_HOST_NAME");
  const std::string name = chosen != nullptr && *chosen != '\0' ? chosen : system.nodename;
  return fmt::format("{:016x}", std::hash<std::string>()(name));
}

/// Nothing here fails, because a cache may be read-only. An index without a record counts as
/// another host's, and as last used when it was written.
class UseRecord {
 public:
  explicit UseRecord(const std::string& index_path)
      : index_path_(index_path), path_(fs::path(index_path).replace_extension(".use")) {}

  const std::string& path() const { return path_; }

  bool was_made_here() const { return hosts().starts_with(host_tag()); }
  /// Only then does a lock show all the index's users, since some mounts keep locks to one host.
  bool was_only_used_here() const { return hosts() == host_tag(); }

  std::optional<timespec> last_use() const {
    // Opening a file makes NFS ask its server, where stat() may use a cache.
    const Descriptor file = open(O_RDONLY);
    FileStatus status{};
    if (::fstat(file.number(), &status) != 0 && ::stat(index_path_.c_str(), &status) != 0) {
      return std::nullopt;
    }
    return status.st_mtim;
  }

  /// Starts the record of an index that this host has just made.
  void start(mode_t mode) const {
    ::unlink(path_.c_str());
    write(host_tag(), 0, mode);
  }

  /// Records a use by this host, now if no time is given. `mode` is that of the index.
  void mark(mode_t mode, timespec time = {0, UTIME_NOW}) const {
    const std::string known = hosts();
    if (known != host_tag() && !known.ends_with('+')) write("+", host_tag_digits, mode);
    const timespec times[] = {time, time};
    ::utimensat(AT_FDCWD, path_.c_str(), times, AT_SYMLINK_NOFOLLOW);
  }

 private:
  Descriptor open(int flags, mode_t mode = 0) const {
    return Descriptor(::open(path_.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, mode));
  }

  std::string hosts() const {
    char text[host_tag_digits + 1];
    const ssize_t count = ::pread(open(O_RDONLY).number(), text, sizeof text, 0);
    return {text, count > 0 ? static_cast<std::size_t>(count) : 0};
  }

  // A record that may be wrong is worse than none.
  void write(const std::string& text, off_t offset, mode_t mode) const {
    const Descriptor file = open(O_WRONLY | O_CREAT, mode & 0666);
    if (::pwrite(file.number(), text.data(), text.size(), offset) != std::ssize(text)) {
      ::unlink(path_.c_str());
    }
  }

  std::string index_path_;
  std::string path_;
};

}  // namespace roundel::data
