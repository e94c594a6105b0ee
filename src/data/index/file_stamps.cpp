#include "data/index/file_stamps.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "data/index/index_file.hpp"

namespace roundel::data {
namespace {

/// Returns 0 or an errno. Opening a file makes NFS ask its server, where stat() may use a cache.
int inspect_for_stamp(const std::string& path, FileUse use, FileStatus& status) {
  const auto inspect = [&] {
    if (use == FileUse::entry_type) return ::lstat(path.c_str(), &status) == 0 ? 0 : errno;
    if (use == FileUse::type) return ::stat(path.c_str(), &status) == 0 ? 0 : errno;
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    return file.number() >= 0 && ::fstat(file.number(), &status) == 0 ? 0 : errno;
  };
  return retry(path, inspect, is_read_fault);
}

std::string stamp_of(const std::string& path, FileUse use, FileStatus& status) {
  if (const int code = inspect_for_stamp(path, use, status); code != 0) {
    return fmt::format("error {}", code);
  }
  if (use != FileUse::contents) return std::to_string(status.st_mode & S_IFMT);
  // A link may come to point at another file with the same size and times. An inode's number would
  // tell that too, but some mounts give each node other numbers.
  fs::path real_path;
  const auto resolve = [&] {
    std::error_code error;
    real_path = fs::canonical(path, error);
    return error.value();
  };
  retry(path, resolve, is_read_fault);
  // Unlike the modification time, the status change time cannot be set back by `cp -p`.
  return fmt::format("{} {}.{} {}.{} {}", status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec,
                     real_path.string());
}

void wait_for_next_tick(const timespec& changed) {
  using std::chrono::nanoseconds;
  // Linux's clock for files ticks at least 100 times a second, but some keep only even seconds.
  const nanoseconds tick = std::chrono::milliseconds(changed.tv_nsec != 0 ? 20 : 2000);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  if (std::abs(std::chrono::floor<std::chrono::seconds>(now).count() - changed.tv_sec) > 2) return;
  const auto age = now - std::chrono::seconds(changed.tv_sec) - nanoseconds(changed.tv_nsec);
  std::this_thread::sleep_for(std::min<nanoseconds>(tick, tick - age));
}

}  // namespace

FileStamps::FileStamps(std::string_view bytes, const std::string& source) {
  const std::vector<std::string> fields = unpack_strings(bytes, source);
  for (std::size_t at = 0; at < fields.size(); at += 3) {
    if (at + 3 > fields.size() || fields[at].size() != 1) {
      throw DamagedIndex(source, "is damaged: its list of files is cut short");
    }
    stamps_[{static_cast<FileUse>(fields[at][0]), fields[at + 1]}] = fields[at + 2];
  }
}

void FileStamps::add(const std::string& path, FileUse use) {
  FileStatus status{};
  if (!stamps_.contains({use, path})) stamps_[{use, path}] = stamp_of(path, use, status);
}

void FileStamps::add_settled(const std::string& path, FileUse use) {
  if (stamps_.contains({use, path})) return;
  FileStatus status{};
  stamps_[{use, path}] = stamp_of(path, use, status);
  if (use == FileUse::contents) wait_for_next_tick(status.st_ctim);
}

std::optional<std::string> FileStamps::find_changed() const {
  for (const auto& [subject, stamp] : stamps_) {
    FileStatus status{};
    if (stamp_of(subject.second, subject.first, status) != stamp) return subject.second;
  }
  return std::nullopt;
}

FileStamps FileStamps::sample() const {
  constexpr std::size_t wanted = 16;
  const auto first = stamps_.lower_bound({FileUse::contents, ""});
  const auto stride = static_cast<std::size_t>(std::distance(first, stamps_.end())) / wanted + 1;
  FileStamps few;
  std::size_t seen = 0;
  for (auto stamp = first; stamp != stamps_.end(); ++stamp) {
    if (seen++ % stride == 0) few.stamps_.insert(*stamp);
  }
  return few;
}

std::string FileStamps::bytes() const {
  std::string packed;
  for (const auto& [subject, stamp] : stamps_) {
    packed += pack_strings({{static_cast<char>(subject.first)}, subject.second, stamp});
  }
  return packed;
}

}  // namespace roundel::data
