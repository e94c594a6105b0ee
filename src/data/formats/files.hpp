// Reads, writes and lists files, with errors that name the file and the cause. Transient errors of
// the system, such as EIO and ESTALE on NFS, are retried, and never pass for bad input or for a
// missing file. Code that needs no retries uses std::filesystem directly.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "roundel/train/input_error.hpp"

namespace roundel::data {

namespace fs = std::filesystem;

using Bytes = std::vector<std::uint8_t>;
using ByteView = std::span<const std::uint8_t>;

/// Returns whether an errno blames the system and may pass, as EIO, ESTALE, ETIMEDOUT, ENOMEM and
/// EMFILE do. A wrong path, a missing permission and a full disk do not count.
bool is_system_fault(int code);
/// Accepts ENOSPC and EDQUOT, after which a writer must make room rather than wait.
bool is_out_of_room(int code);
/// Accepts both kinds, since a read runs out of space only in a file system's cache, as in FUSE.
bool is_read_fault(int code);
/// Also accepts ENOENT. It suits a path that was just seen, whose absence is the system's fault.
bool is_transient_or_missing(int code);
/// Accepts every errno. It suits a file that has been read before, so the input cannot be at fault.
inline bool is_any_error(int code) { return code != 0; }

using RetryPredicate = bool (*)(int code);

/// Throws InputError if ROUNDEL_FILE_RETRY is set to anything but a number of seconds.
void check_retry_setting();

/// Exponential backoff, which lasts ROUNDEL_FILE_RETRY seconds from the first pause.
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
/// `should_retry` rejects, and returns that result. Throws SystemError, naming `path`, if the fault
/// outlasts ROUNDEL_FILE_RETRY.
template <class Attempt>
int retry(const std::string& path, const Attempt& attempt,
          RetryPredicate should_retry = is_system_fault) {
  for (Backoff backoff;;) {
    const int code = attempt();
    if (code == 0 || !should_retry(code)) return code;
    if (!backoff.pause()) backoff.give_up(path, code);
  }
}

/// Does the same for a call of std::filesystem, which sets the error code that it is given.
template <class Call>
int retry_fs(const std::string& path, const Call& call,
             RetryPredicate should_retry = is_system_fault) {
  const auto attempt = [&] {
    std::error_code error;
    call(error);
    return error.value();
  };
  return retry(path, attempt, should_retry);
}

/// A file cannot be opened because it is absent or forbidden. Its contents may well be sound.
class OpenError : public InputError {
 public:
  using InputError::InputError;
};

/// Owns a file descriptor, which may be -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int number() const { return number_; }
  /// Returns 0 or an errno. NFS may report a failed write no sooner than this.
  int close();

 private:
  int number_;
};

using FileStatus = struct stat;

/// Returns what stat() says, or nothing if the path leads nowhere. Throws SystemError.
std::optional<FileStatus> file_status(const std::string& path);

/// What a result depends on: the type of a path itself, the type of what it leads to, or the
/// contents of that file or folder.
enum class FileUse : std::uint8_t { entry_type, type, contents };

/// While it lives, it is told of each path that its thread is about to open, list or ask about with
/// the functions below. It hides any earlier observer.
class FileObserver {
 public:
  using Notice = std::function<void(const std::string& path, FileUse)>;

  explicit FileObserver(Notice notice);
  FileObserver(const FileObserver&) = delete;
  FileObserver& operator=(const FileObserver&) = delete;
  ~FileObserver();

 private:
  Notice notice_;
  const Notice* outer_;
};

/// A regular file, open for reading by any thread. Failures are InputErrors or SystemErrors.
class InputFile {
 public:
  /// `should_retry` says which failures to open are retried. The others throw OpenError.
  explicit InputFile(std::string path, RetryPredicate should_retry = is_read_fault);
  /// Takes over a file that is open already.
  InputFile(std::string path, Descriptor file);

  const std::string& path() const { return path_; }
  /// The status and the size are those at the time of opening.
  const FileStatus& status() const { return status_; }
  std::uint64_t size() const { return static_cast<std::uint64_t>(status_.st_size); }
  int descriptor() const { return descriptor_.number(); }
  void read(std::uint64_t offset, void* target, std::size_t bytes) const;
  /// Returns `max_bytes` from `offset` on, or fewer if the file ends first.
  std::string read_up_to(std::uint64_t offset, std::uint64_t max_bytes) const;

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

/// Throws std::system_error, naming `path`, unless the errno `code` is 0.
void check_written(const std::string& path, int code);

/// Appends without retrying. Throws std::system_error, naming `path`.
void write_all(const Descriptor& file, const std::string& path, std::string_view bytes);

/// Writes with retries. Throws SystemError, or std::system_error if the disk is full, for instance.
void write_at(const Descriptor& file, const std::string& path, std::uint64_t offset,
              std::string_view bytes);

using ByteSink = std::function<void(std::string_view piece)>;
/// Gives a file's bytes to the sink, in order. It may be asked more than once.
using ByteSource = std::function<void(const ByteSink&)>;

/// Replaces the file, so that after a crash it is either whole or as it was. A transient error
/// restarts the write from the first byte. Throws std::system_error with the last errno.
void write_atomically(const std::string& path, const ByteSource& source);
void write_atomically(const std::string& path, std::span<const std::string_view> pieces);
inline void write_atomically(const std::string& path,
                             std::initializer_list<std::string_view> list) {
  write_atomically(path, std::span(list));
}

/// Returns the type of the path itself, without following a link.
fs::file_type entry_type(const fs::path& path);
/// A broken link exists too, so that opening it reports what is wrong.
bool path_exists(const fs::path& path);
bool is_folder(const fs::path& path);

/// Ignores the case of `name`. `ending` is in lower case.
bool has_extension(std::string_view name, std::string_view ending);

/// Recognizes what operating systems and tools leave behind: .DS_Store, ._*, __MACOSX and the like.
bool is_junk(std::string_view name);

/// The names in a folder, without junk and in byte order. A link counts as what it points to, and a
/// broken one as a file.
struct FolderListing {
  std::vector<std::string> files;
  std::vector<std::string> folders;
  std::vector<std::string> broken_links;  ///< These are among the files too.
};
FolderListing list_folder(const fs::path& folder, RetryPredicate should_retry = is_read_fault);

/// Visits the files in a folder and then those below it, and stops and returns false if `visit`
/// does. The caller has seen the folder, so its absence is a SystemError.
bool walk_files(const std::string& folder, const std::function<bool(const std::string&)>& visit,
                std::vector<std::string>* broken_links = nullptr);

/// Expands {a,b} and {08..11} as bash does, in each of the patterns that :: separates. Other text,
/// other braces included, stays.
std::vector<std::string> expand_braces(const std::string& pattern);

}  // namespace roundel::data
