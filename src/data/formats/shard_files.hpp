// The files that a data set reads during training. There may be more of them than a process can
// keep open, and each must keep the contents that it had when it was indexed.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "data/formats/files.hpp"

namespace roundel::data {

/// Any thread may call its const methods. Failures are InputErrors or SystemErrors. While it lives,
/// check_files_unchanged() covers its files.
class ShardFiles {
 public:
  explicit ShardFiles(const std::vector<std::string>& paths);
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

  /// Names the whole set for a message.
  std::string describe() const {
    return path(0) + (count() > 1 ? " and " + std::to_string(count() - 1) + " more" : "");
  }

 private:
  struct Shard {
    std::string path;
    std::shared_ptr<const InputFile> file;  ///< It is null unless the shard is kept open.
    std::uint64_t size = 0;
    std::uint32_t checksum = 0;
    /// This is the ctime, in nanoseconds, at which the checksum was last found right.
    mutable std::optional<std::int64_t> verified_ctime = {};
    bool is_released = false;
  };

  bool is_verified(const Shard& shard, const FileStatus& status) const;
  void verify(const Shard& shard, const InputFile& file, const FileStatus& status) const;

  std::vector<Shard> shards_;
  std::uint64_t checksum_bytes_;  ///< A checksum covers at most this much of a file.
  mutable std::mutex mutex_;      ///< Guards every `verified_ctime`.
};

}  // namespace roundel::data
