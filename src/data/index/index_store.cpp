// A process holds a shared flock() on each index that it has open or is writing, and a file is
// removed only by one that can lock it exclusively. On NFS, removing a file that another host has
// mapped would end that host's job. Some mounts keep locks to one host, so a file that another
// host has made or used must also have been idle for a week.
#include "data/index/index_store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <limits>
#include <random>
#include <system_error>
#include <thread>

#include "data/formats/strings.hpp"
#include "data/index/cache_folders.hpp"
#include "data/index/use_record.hpp"

namespace roundel::data {
namespace {

constexpr std::time_t seconds_in_an_hour = 3600;
constexpr std::time_t seconds_in_a_day = seconds_in_an_hour * 24;
constexpr std::time_t max_idle_seconds = seconds_in_a_day * 30;
constexpr std::time_t recent_use_seconds = seconds_in_a_day * 7;
constexpr std::size_t max_stored_indexes = 1000;
constexpr std::uint64_t no_byte_limit = std::numeric_limits<std::uint64_t>::max();
constexpr std::size_t series_digits = 16;

std::uint64_t cache_limit() {
  constexpr const char* variable = "ROUNDEL_CACHE_GIB";
  const char* text = std::getenv(variable);
  const double gib = text == nullptr || *text == '\0' ? 50 : to_number<double>(text).value_or(-1);
  if (gib >= 0) return static_cast<std::uint64_t>(std::min(gib, 1e9) * (1 << 30));
  throw InputError(variable,
                   "is " + quoted_excerpt(text) + ", but must be a number of GiB, such as 50");
}

/// Prefers /var/tmp to /tmp, which is often held in memory.
std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

std::uint64_t half_of_memory() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) / 2 * ::sysconf(_SC_PAGESIZE);
}

std::uint64_t unique_number() {
  std::random_device source;
  return std::uint64_t{source()} << 32 | source();
}

/// Retries as retry() does, and throws StoreError if that does not help.
void attempt_in_store(const std::string& path, const std::function<int()>& attempt) {
  try {
    if (const int code = retry(path, attempt); code != 0) {
      throw StoreError(path + ": " + std::generic_category().message(code));
    }
  } catch (const SystemError& error) {
    throw StoreError(error.what());
  }
}

Descriptor open_in_store(const std::string& path, const std::function<int()>& open) {
  int number = -1;
  attempt_in_store(path, [&] { return (number = open()) < 0 ? errno : 0; });
  return Descriptor(number);
}

struct StoredFile {
  std::string path;
  std::string name;
  FileStatus status;
  timespec used;
};

/// Lists only the names that a store makes, since the folder may hold anything else. The most
/// recently used come first.
std::vector<StoredFile> list_stored_files(const std::string& folder) {
  std::vector<StoredFile> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    StoredFile file{entry->path(), entry->path().filename(), {}, {}};
    const std::string ending = entry->path().extension();
    if ((ending == ".index" || ending == ".partial" || ending == ".lock" || ending == ".use") &&
        file.name.find_first_not_of("0123456789abcdef-") == file.name.size() - ending.size() &&
        file.name.find('-') == series_digits && file.name.size() > 2 * series_digits &&
        ::stat(file.path.c_str(), &file.status) == 0) {
      file.used = file.status.st_mtim;
      if (ending == ".index") file.used = UseRecord(file.path).last_use().value_or(file.used);
      files.push_back(std::move(file));
    }
  }
  std::ranges::sort(files, std::greater(), [](const StoredFile& file) {
    return std::pair(file.used.tv_sec, file.used.tv_nsec);
  });
  return files;
}

/// Where there are no locks, only a file that has long been idle is known to be unused.
bool remove_if_unused(const std::string& path, bool is_long_idle) {
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK));
  if (file.number() < 0) return false;
  if (::flock(file.number(), LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || !is_long_idle)) {
    return false;
  }
  if (::unlink(path.c_str()) != 0) return false;
  if (path.ends_with(".index")) ::unlink(UseRecord(path).path().c_str());
  return true;
}

/// A build that fails writes one of these letters and its message to the lock's file.
enum class BuildFault : char { store = 'P', input = 'I', system = 'S' };

void throw_any_fault_in(const Descriptor& lock) {
  char note[4096];
  const ssize_t count = ::pread(lock.number(), note, sizeof note, 0);
  if (count <= 0) return;
  const std::string message(note + 1, note + count);
  const auto fault = static_cast<BuildFault>(note[0]);
  if (fault == BuildFault::store) throw StoreError(message);
  const std::string subject = "another process could not index the data";
  if (fault == BuildFault::input) throw InputError(subject, message);
  throw SystemError(subject, message);
}

[[noreturn]] void refuse_size(const std::string& place, std::uint64_t room, std::uint64_t bytes) {
  throw StoreError(
      fmt::format("{}: has room for only {} MiB of {}", place, room >> 20, bytes >> 20));
}

}  // namespace

std::string IndexName::text() const { return fmt::format("{:016x}-{:016x}", series, version); }

BuildLock::BuildLock(const std::string& path, mode_t mode,
                     const std::function<void()>& on_long_wait) {
  constexpr std::chrono::milliseconds pause{20};
  constexpr int long_wait_in_pauses = 100;
  for (int pauses = 0;;) {
    Descriptor file = open_in_store(path, [&] {
      return ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, mode);
    });
    while (::flock(file.number(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) return;
      if (++pauses == long_wait_in_pauses) on_long_wait();
      std::this_thread::sleep_for(pauses < long_wait_in_pauses ? pause : 10 * pause);
    }
    // The last holder removes the file, and another process may have made a new one since.
    FileStatus held{};
    FileStatus named{};
    const bool is_known = ::fstat(file.number(), &held) == 0 && ::stat(path.c_str(), &named) == 0;
    if (is_known ? held.st_ino != named.st_ino : errno == ENOENT || errno == ESTALE) {
      throw_any_fault_in(file);
      continue;
    }
    // A holder that was killed may have left its fault here.
    if (held.st_size > 0) {
      attempt_in_store(path, [&] { return ::ftruncate(file.number(), 0) == 0 ? 0 : errno; });
    }
    path_ = path;
    file_ = std::move(file);
    return;
  }
}

BuildLock::~BuildLock() {
  if (!path_.empty()) ::unlink(path_.c_str());
}

void BuildLock::run(const std::function<void()>& build) const {
  // If this cannot be written, the next holder finds the fault for itself.
  const auto leave = [&](BuildFault fault, const std::exception& error) {
    const std::string note = static_cast<char>(fault) + std::string(error.what());
    return ::pwrite(file_.number(), note.data(), note.size(), 0);
  };
  try {
    build();
  } catch (const StoreError& error) {
    leave(BuildFault::store, error);
    throw;
  } catch (const InputError& error) {
    leave(BuildFault::input, error);
    throw;
  } catch (const SystemError& error) {
    leave(BuildFault::system, error);
    throw;
  }
}

std::vector<IndexStore> IndexStore::lasting_places(int ranks_on_node) {
  // An index may hold the data itself. Only a folder that the user has named may be meant to share.
  const bool is_private = !folder_from_variable("ROUNDEL_CACHE");
  return {{Kind::cache_folder, index_cache_folder(), cache_limit(), is_private},
          {Kind::private_folder, fmt::format("{}/roundel-{}", temporary_folder(), ::geteuid()),
           cache_limit()},
          {Kind::memory, "memory", half_of_memory() / ranks_on_node}};
}

std::vector<IndexStore> IndexStore::places_for_one_process() {
  return {{Kind::unnamed_file, temporary_folder(), 0}, {Kind::memory, "memory", half_of_memory()}};
}

std::optional<Index> IndexStore::open(const IndexName& name) const {
  const std::string path = path_of(name, ".index");
  if (!keeps_files() || !is_trusted() || !path_exists(path)) return std::nullopt;
  auto file = std::make_shared<const InputFile>(path);
  ::flock(file->descriptor(), LOCK_SH | LOCK_NB);
  return Index(std::move(file));
}

bool IndexStore::has_own_other_version(const IndexName& name) const {
  const auto is_one = [&](const StoredFile& file) {
    return file.name.starts_with(name.text().substr(0, series_digits)) &&
           file.name.ends_with(".index") && !file.name.starts_with(name.text()) &&
           UseRecord(file.path).was_made_here();
  };
  return keeps_files() && std::ranges::any_of(list_stored_files(place_), is_one);
}

BuildLock IndexStore::lock(const IndexName& name, const std::function<void()>& on_long_wait) const {
  if (!keeps_files()) return {};
  make_folder();
  return {path_of(name, ".lock"), file_mode(), on_long_wait};
}

Index IndexStore::write(const IndexName& name, const std::function<void(IndexWriter&)>& fill,
                        std::uint64_t known_bytes) const {
  // The temporary folder is where an index goes that is too large for the cache.
  const std::uint64_t max_bytes =
      is_memory() || kind_ == Kind::cache_folder ? limit_ : no_byte_limit;
  if (known_bytes > max_bytes) refuse_size(place_, max_bytes, known_bytes);
  std::string partial;
  Descriptor file = create_file(name, partial);
  try {
    // Some file systems, and memory, give no size.
    if (struct statvfs disk{}; ::fstatvfs(file.number(), &disk) == 0 && disk.f_blocks > 0) {
      const std::uint64_t room = std::uint64_t{disk.f_bavail} * disk.f_frsize;
      if (known_bytes > room) refuse_size(place_, room, known_bytes);
    }
    IndexWriter writer(file, place_, max_bytes);
    fill(writer);
    if (keeps_files()) publish(name, file, partial);
  } catch (...) {
    if (keeps_files()) ::unlink(partial.c_str());
    throw;
  }
  if (keeps_files()) evict(name);  // The new index now counts towards the limit.
  const std::string path = keeps_files() ? path_of(name, ".index") : "the index in " + place_;
  return Index(std::make_shared<const InputFile>(path, std::move(file)));
}

/// Anyone may make a folder of that name in /var/tmp, and put a false index into it.
bool IndexStore::is_trusted() const {
  FileStatus status{};
  return kind_ != Kind::private_folder ||
         (::lstat(place_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
          status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0);
}

std::string IndexStore::path_of(const IndexName& name, const char* ending) const {
  return fs::path(place_) / (name.text() + ending);
}

void IndexStore::make_folder() const {
  attempt_in_store(place_, [&] {
    std::error_code error;
    if (kind_ == Kind::cache_folder) {
      fs::create_directories(is_private_ ? fs::path(place_).parent_path() : fs::path(place_),
                             error);
    }
    if (!error && is_private_ && ::mkdir(place_.c_str(), 0700) != 0 && errno != EEXIST)
      return errno;
    return error.value();
  });
  if (!is_trusted()) throw StoreError(place_ + ": is not a folder that only you may write to");
}

Descriptor IndexStore::create_file(const IndexName& name, std::string& path) const {
  if (is_memory()) {
    return open_in_store(place_, [] { return ::memfd_create("roundel-index", MFD_CLOEXEC); });
  }
  if (keeps_files()) {
    make_folder();
    evict(name);
  }
  path = fs::path(place_) /
         fmt::format("{}-{}-{:016x}.partial", name.text(), host_tag(), unique_number());
  Descriptor file = open_in_store(place_, [&] {
    return ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, file_mode());
  });
  keeps_files() ? ::flock(file.number(), LOCK_SH | LOCK_NB) : ::unlink(path.c_str());
  return file;
}

void IndexStore::publish(const IndexName& name, const Descriptor& file,
                         const std::string& partial) const {
  // A failed fsync() is not retried, because the kernel may have dropped the pages.
  if (::fsync(file.number()) != 0) {
    throw StoreError(place_ + ": cannot write: " + std::generic_category().message(errno));
  }
  // A job may still be reading the index that this one replaces, so that keeps a name.
  const std::string path = path_of(name, ".index");
  const std::string retired = path_of({name.series, unique_number()}, ".index");
  const bool replaces = ::link(path.c_str(), retired.c_str()) == 0;
  const UseRecord record(path);
  const UseRecord retired_record(retired);
  if (replaces) std::rename(record.path().c_str(), retired_record.path().c_str());
  record.start(file_mode());
  attempt_in_store(place_,
                   [&] { return std::rename(partial.c_str(), path.c_str()) == 0 ? 0 : errno; });
  if (replaces && retired_record.was_only_used_here()) {
    remove_if_unused(retired, /*is_long_idle=*/false);
  }
}

// This only makes room, so a file that cannot be removed is no reason to fail.
void IndexStore::evict(const IndexName& successor) const {
  const std::string own = successor.text();
  std::uint64_t kept_bytes = 0;
  std::size_t kept = 0;
  for (const StoredFile& file : list_stored_files(place_)) {
    const std::time_t idle = std::time(nullptr) - file.used.tv_sec;
    const bool is_long_idle = idle > max_idle_seconds;
    const bool is_recent = idle <= recent_use_seconds;
    if (file.name.ends_with(".use")) {
      const fs::path index = fs::path(file.path).replace_extension(".index");
      if (!is_recent && ::access(index.c_str(), F_OK) != 0) ::unlink(file.path.c_str());
      continue;
    }
    if (!file.name.ends_with(".index")) {
      // A killed job leaves these behind.
      const bool is_own_partial = file.name.find('-' + host_tag() + '-') == own.size() &&
                                  (file.name.starts_with(own) || idle > seconds_in_an_hour);
      if (is_own_partial || !is_recent) remove_if_unused(file.path, is_long_idle);
      continue;
    }
    const auto bytes = static_cast<std::uint64_t>(file.status.st_size);
    const bool is_own = UseRecord(file.path).was_only_used_here();
    const bool is_outdated = is_own && file.name.starts_with(own.substr(0, series_digits));
    const bool is_surplus = kept >= max_stored_indexes || kept_bytes + bytes > limit_;
    const bool is_due = !file.name.starts_with(own) &&
                        (is_outdated || is_long_idle || (is_surplus && (is_own || !is_recent)));
    if (is_due && remove_if_unused(file.path, is_long_idle)) continue;
    kept_bytes += bytes;
    ++kept;
  }
}

}  // namespace roundel::data
