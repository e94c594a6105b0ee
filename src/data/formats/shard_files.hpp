// The files that a data set reads during training. There may be more of them than a process can
// keep open, and each must keep the contents that it had when it was indexed.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/formats/files.hpp"

namespace roundel::data {

/// Lets the process open as many files as its hard limit allows.
void raise_open_file_limit();

/// Names a set of shards for a message.
inline std::string describe_shards(const std::vector<std::string>& paths) {
  return paths[0] + (paths.size() > 1 ? " and " + std::to_string(paths.size() - 1) + " more" : "");
}

/// What an index keeps of a shard.
struct ShardState {
  std::uint64_t size;
  std::int64_t ctime;  ///< It is in nanoseconds.
  std::uint32_t checksum;
  std::uint32_t is_released;
};

/// Any thread may call its const methods. Failures are InputErrors or SystemErrors. While it lives,
/// check_files_unchanged() covers its files.
class ShardFiles {
 public:
  explicit ShardFiles(const std::vector<std::string>& paths);
  /// Takes the checksums from an earlier states(), and so reads nothing of unchanged files.
  ShardFiles(const std::vector<std::string>& paths, std::span<const ShardState> states);
  /// Stands for one file of our own, which is not watched.
  explicit ShardFiles(const std::shared_ptr<const InputFile>& file);
  ShardFiles(const ShardFiles&) = delete;
  ShardFiles& operator=(const ShardFiles&) = delete;
  ~ShardFiles();

  std::uint32_t count() const { return static_cast<std::uint32_t>(shards_.size()); }
  const std::string& path(std::uint32_t shard) const { return shards_[shard].path; }
  std::shared_ptr<const InputFile> open(std::uint32_t shard) const;
  /// Closes a shard that will not be read again, and stops watching it.
  void release(std::uint32_t shard);
  void check_unchanged() const;

  /// Returns the share of the set that lies before a place in a shard, which is a share too.
  double share_before(std::uint32_t shard, double place) const { return (shard + place) / count(); }

  std::vector<ShardState> states() const;
  /// Adds a warning if there are more shards than can stay open.
  void note_closed_shards(std::vector<std::string>& notes) const;

 private:
  struct Shard {
    std::string path;
    std::shared_ptr<const InputFile> file;  ///< It is null unless the shard is kept open.
    ShardState state;
    /// This is the ctime, in nanoseconds, at which the checksum was last found right.
    mutable std::optional<std::int64_t> verified_ctime = {};
  };

  bool is_verified(const Shard& shard, const FileStatus& status) const;
  void verify(const Shard& shard, const InputFile& file, const FileStatus& status) const;

  std::vector<Shard> shards_;
  std::uint64_t checksum_bytes_ = 0;  ///< A checksum covers at most this much of a file.
  mutable std::mutex mutex_;          ///< Guards every `verified_ctime`.
};

}  // namespace roundel::data
