// Reading and writing files, with errors that name the file and the cause. Every operation is
// retried while the system fails; see retry.hpp.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/formats/paths.hpp"
#include "data/formats/retry.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {

/// What errno says.
std::string system_message();

/// A file cannot be opened because it is absent or forbidden. Its contents may well be sound.
class OpenError : public InputError {
 public:
  using InputError::InputError;
};

/// An open file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int number() const { return number_; }
  /// Returns 0 or an errno. NFS may report a failed write no sooner than this.
  int close();

 private:
  int number_;
};

using FileStatus = struct stat;

/// What stat() or lstat() says, or nothing if the path leads nowhere. Throws SystemError.
std::optional<FileStatus> file_status(const std::string& path);
std::optional<FileStatus> link_status(const std::string& path);

/// A regular file. Failures are InputErrors or SystemErrors. Any thread may read.
class InputFile {
 public:
  /// `is_fault` says which failures to open are retried. The others throw OpenError.
  explicit InputFile(std::string path, FaultTest is_fault = is_read_fault);

  const std::string& path() const { return path_; }
  /// The status and the size are those at the time of opening.
  const FileStatus& status() const { return status_; }
  std::uint64_t size() const { return static_cast<std::uint64_t>(status_.st_size); }
  int descriptor() const { return descriptor_.number(); }
  void read(std::uint64_t offset, void* target, std::size_t bytes) const;

 private:
  void reopen() const;

  std::string path_;
  Descriptor descriptor_;
  FileStatus status_{};
};

/// Throws InputError, naming the file, if a live data set reads from a file whose contents have
/// changed since it was indexed. A file that cannot be reached just now is passed over, so this
/// never throws SystemError. It costs one stat() a file unless the file's times have changed.
void check_files_unchanged();

/// Appends without retrying. Throws std::system_error, naming `path`.
void write_all(const Descriptor& file, const std::string& path, std::string_view bytes);

/// Throws SystemError, or std::system_error for a lasting cause such as a full disk.
void write_at(const Descriptor& file, const std::string& path, std::uint64_t offset,
              std::string_view bytes);

/// After a crash the file is either whole or as it was. A fault of the system restarts the write
/// from the first byte. Throws std::system_error with the last errno.
void write_atomically(const std::string& path, std::span<const std::string_view> pieces);
void write_atomically(const std::string& path, std::initializer_list<std::string_view> pieces);

}  // namespace roundel::data
