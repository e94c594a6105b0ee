#include "data/formats/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "data/formats/scan_progress.hpp"
#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

constexpr const char* retry_variable = "ROUNDEL_FILE_RETRY";
constexpr double default_retry_seconds = 10;

using Seconds = std::chrono::duration<double>;

thread_local const FileObserver::Notice* current_notice = nullptr;

void tell_observer(const std::string& path, FileUse use) {
  if (current_notice != nullptr) (*current_notice)(path, use);
}

/// Returns nothing if the variable is malformed.
std::optional<double> retry_seconds() {
  const char* text = std::getenv(retry_variable);
  if (text == nullptr || *text == '\0') return default_retry_seconds;
  const std::optional<double> seconds = to_number<double>(text);
  return seconds && *seconds >= 0 ? seconds : std::nullopt;
}

/// Makes a rename last through a power cut. Not every file system can, so this may do nothing.
void sync_folder_of(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
  const Descriptor opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (opened.number() >= 0) ::fsync(opened.number());
}

/// Each try_to_ function returns 0 or an errno.
int try_to_open(const std::string& path, Descriptor& file, FileStatus& status) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (number < 0) return errno;
  file = Descriptor(number);
  return ::fstat(number, &status) == 0 ? 0 : errno;
}

int try_to_write(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.number(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return errno;
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return 0;
}

int try_to_replace(const std::string& path, const std::string& partial, const ByteSource& source) {
  Descriptor file(::open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.number() < 0) return errno;
  int write_error = 0;
  try {
    source([&](std::string_view piece) {
      if (write_error == 0) write_error = try_to_write(file, piece);
    });
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
  if (write_error != 0) return write_error;
  if (::fsync(file.number()) != 0) return errno;
  if (const int code = file.close(); code != 0) return code;
  return std::rename(partial.c_str(), path.c_str()) == 0 ? 0 : errno;
}

bool walk_below(const fs::path& folder, const std::function<bool(const std::string&)>& visit,
                std::vector<std::string>* broken_links,
                std::vector<std::pair<dev_t, ino_t>> above) {
  FileStatus status{};
  const auto inspect = [&] { return ::stat(folder.c_str(), &status) == 0 ? 0 : errno; };
  if (const int code = retry(folder, inspect, is_transient_or_missing); code != 0) {
    throw InputError(folder, std::generic_category().message(code));
  }
  const std::pair identity(status.st_dev, status.st_ino);
  if (std::ranges::count(above, identity) > 0) {
    throw InputError(folder, "is a link to a folder that holds it; remove the link");
  }
  above.push_back(identity);
  const FolderListing listing = list_folder(folder, is_transient_or_missing);
  if (broken_links != nullptr) {
    for (const std::string& name : listing.broken_links) broken_links->push_back(folder / name);
  }
  for (const std::string& name : listing.files) {
    if (!visit(folder / name)) return false;
  }
  for (const std::string& name : listing.folders) {
    if (!walk_below(folder / name, visit, broken_links, above)) return false;
  }
  return true;
}

/// A path that cannot be inspected for a lasting reason, such as EACCES, counts as not found.
fs::file_type type_with_retries(const fs::path& path,
                                fs::file_status (*status_of)(const fs::path&, std::error_code&)) {
  fs::file_status status;
  const auto inspect = [&](auto& error) { status = status_of(path, error); };
  return retry_fs(path, inspect, is_read_fault) == 0 ? status.type() : fs::file_type::not_found;
}

/// Returns 0 or an errno.
int try_to_list(const fs::path& folder, FolderListing& listing) {
  listing = {};
  ScanProgress progress("listing", folder, "file");
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    progress.advance();
    if (is_junk(name)) continue;
    // The entry caches its type, which saves a million calls to stat in a set of ImageNet's size.
    bool is_directory = false;
    // What a link leads to may change while its folder does not.
    if (std::error_code unknown; current_notice != nullptr && entry->is_symlink(unknown)) {
      tell_observer(entry->path(), FileUse::type);
    }
    const auto inspect = [&](auto& code) { is_directory = entry->is_directory(code); };
    if (retry_fs(entry->path(), inspect, is_read_fault) != 0) {
      // A link is broken only if it is still there; its folder may be unreachable for a moment.
      if (!fs::is_symlink(entry->path(), error)) return error ? error.value() : ESTALE;
      listing.broken_links.push_back(name);
    }
    (is_directory ? listing.folders : listing.files).push_back(name);
  }
  return error.value();
}

}  // namespace

bool is_system_fault(int code) {
  constexpr int faults[] = {
      EIO,         ESTALE,       ETIMEDOUT,  ENOMEM,       EMFILE,    ENFILE,       EAGAIN,
      EINTR,       EBUSY,        ENOBUFS,    ENODEV,       EREMOTEIO, EUCLEAN,      EBADMSG,
      ECOMM,       ENOLINK,      ENOTCONN,   ESHUTDOWN,    EHOSTDOWN, EHOSTUNREACH, ENETDOWN,
      ENETUNREACH, ECONNREFUSED, ECONNRESET, ECONNABORTED, ENETRESET, EKEYEXPIRED};
  return std::ranges::count(faults, code) > 0;
}

bool is_out_of_room(int code) { return code == ENOSPC || code == EDQUOT; }

bool is_read_fault(int code) { return is_system_fault(code) || is_out_of_room(code); }

bool is_transient_or_missing(int code) { return code == ENOENT || is_read_fault(code); }

void check_retry_setting() {
  if (retry_seconds()) return;
  throw InputError(retry_variable, "is " + quoted_excerpt(std::getenv(retry_variable)) +
                                       ", but must be a number of seconds, such as 10");
}

bool Backoff::pause() {
  const auto now = std::chrono::steady_clock::now();
  if (pauses_ == 0) start_ = now;
  // A malformed setting is refused at start-up. Here an InputError would blame a sound file.
  const Seconds left = Seconds(retry_seconds().value_or(default_retry_seconds)) - (now - start_);
  if (left.count() <= 0) return false;
  std::this_thread::sleep_for(std::min(left, Seconds(0.01 * (1 << std::min(pauses_++, 6)))));
  return true;
}

void Backoff::give_up(const std::string& path, int code) const {
  throw SystemError(
      path,
      fmt::format("{}, after {} attempts in {} s ({})", std::generic_category().message(code),
                  pauses_ + 1, retry_seconds().value_or(default_retry_seconds), retry_variable));
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

int Descriptor::close() { return ::close(std::exchange(number_, -1)) == 0 ? 0 : errno; }

std::optional<FileStatus> file_status(const std::string& path) {
  FileStatus status{};
  const auto inspect = [&] { return ::stat(path.c_str(), &status) == 0 ? 0 : errno; };
  if (retry(path, inspect, is_read_fault) != 0) return {};
  return status;
}

FileObserver::FileObserver(Notice notice)
    : notice_(std::move(notice)), outer_(std::exchange(current_notice, &notice_)) {}

FileObserver::~FileObserver() { current_notice = outer_; }

InputFile::InputFile(std::string path, Descriptor file)
    : path_(std::move(path)), descriptor_(std::move(file)) {
  const auto inspect = [&] { return ::fstat(descriptor(), &status_) == 0 ? 0 : errno; };
  retry(path_, inspect, is_any_error);
}

InputFile::InputFile(std::string path, RetryPredicate should_retry) : path_(std::move(path)) {
  tell_observer(path_, FileUse::contents);
  const auto open = [&] { return try_to_open(path_, descriptor_, status_); };
  if (const int code = retry(path_, open, should_retry); code != 0) {
    throw OpenError(path_, std::generic_category().message(code));
  }
  if (S_ISDIR(status_.st_mode)) throw InputError(path_, "is a folder, not a file");
  if (!S_ISREG(status_.st_mode)) throw InputError(path_, "is not a regular file");
}

void InputFile::read(std::uint64_t offset, void* target, std::size_t bytes) const {
  std::size_t done = 0;
  const auto read_rest = [&] {
    while (done < bytes) {
      const ssize_t count = ::pread(descriptor(), static_cast<char*>(target) + done, bytes - done,
                                    static_cast<off_t>(offset + done));
      if (count == 0) {
        throw InputError(path_, "is truncated: it has no byte " + std::to_string(offset + done));
      }
      if (count > 0) {
        done += static_cast<std::size_t>(count);
      } else if (const int code = errno; code != EINTR) {
        reopen();
        return code;
      }
    }
    return 0;
  };
  retry(path_, read_rest, is_any_error);
}

std::string InputFile::read_up_to(std::uint64_t offset, std::uint64_t max_bytes) const {
  std::string bytes(std::min(max_bytes, size() - offset), '\0');
  read(offset, bytes.data(), bytes.size());
  return bytes;
}

// A stale handle never recovers, so the path is opened again. dup3() swaps the new handle in under
// the same number, which is safe while other threads read.
void InputFile::reopen() const {
  Descriptor fresh;
  FileStatus now{};
  if (try_to_open(path_, fresh, now) != 0) return;
  // Compare the size and the modification time, so that another file at the same path is not read
  // in place of this one. Inode numbers are reused at once, so they cannot tell.
  if (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec) {
    return;
  }
  ::dup3(fresh.number(), descriptor(), O_CLOEXEC);
}

void check_written(const std::string& path, int code) {
  if (code != 0) throw std::system_error(code, std::generic_category(), path + ": cannot write");
}

void write_all(const Descriptor& file, const std::string& path, std::string_view bytes) {
  check_written(path, try_to_write(file, bytes));
}

void write_at(const Descriptor& file, const std::string& path, std::uint64_t offset,
              std::string_view bytes) {
  const int code = retry(path, [&] {
    if (::lseek(file.number(), static_cast<off_t>(offset), SEEK_SET) < 0) return errno;
    return try_to_write(file, bytes);
  });
  check_written(path, code);
}

// After a failed fsync() the kernel may have dropped the pages, so only a new file can be trusted.
void write_atomically(const std::string& path, const ByteSource& source) {
  const std::string partial = path + ".partial";
  Backoff backoff;
  while (const int code = try_to_replace(path, partial, source)) {
    ::unlink(partial.c_str());
    if (!is_system_fault(code) || !backoff.pause()) check_written(path, code);
  }
  sync_folder_of(path);
}

void write_atomically(const std::string& path, std::span<const std::string_view> pieces) {
  write_atomically(path,
                   ByteSource([&](const ByteSink& sink) { std::ranges::for_each(pieces, sink); }));
}

fs::file_type entry_type(const fs::path& path) {
  tell_observer(path, FileUse::entry_type);
  return type_with_retries(path, fs::symlink_status);
}

bool path_exists(const fs::path& path) { return entry_type(path) != fs::file_type::not_found; }

bool is_folder(const fs::path& path) {
  tell_observer(path, FileUse::type);
  return type_with_retries(path, fs::status) == fs::file_type::directory;
}

bool has_extension(std::string_view name, std::string_view ending) {
  return lower_case(name.substr(name.size() - std::min(name.size(), ending.size()))) == ending;
}

bool is_junk(std::string_view name) {
  constexpr std::string_view names[] = {"__MACOSX",   "__pycache__", "@eaDir",
                                        "lost+found", "Thumbs.db",   "desktop.ini"};
  return name.starts_with('.') || std::ranges::count(names, name) > 0;
}

FolderListing list_folder(const fs::path& folder, RetryPredicate should_retry) {
  tell_observer(folder, FileUse::contents);
  FolderListing listing;
  const auto list = [&] { return try_to_list(folder, listing); };
  if (const int code = retry(folder, list, should_retry); code != 0) {
    throw OpenError(folder, std::generic_category().message(code));
  }
  std::ranges::sort(listing.files);
  std::ranges::sort(listing.folders);
  return listing;
}

bool walk_files(const std::string& folder, const std::function<bool(const std::string&)>& visit,
                std::vector<std::string>* broken_links) {
  return walk_below(folder, visit, broken_links, {});
}

}  // namespace roundel::data
