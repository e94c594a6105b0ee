// The places in which indexes are kept. Any number of processes may use one folder at once.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/index/index_file.hpp"

namespace roundel::data {

/// `series` follows from an index's paths and settings, and `version` from its files' stamps. So
/// nodes that each have their own copy of the data do not replace each other's index.
struct IndexName {
  std::uint64_t series;
  std::uint64_t version;

  std::string text() const;
};

/// Lets one process at a time build an index. It holds nothing on a file system without locks.
class BuildLock {
 public:
  BuildLock() = default;
  /// Calls `on_long_wait` once if another process keeps the lock for long. If that one's build
  /// fails, this throws the same kind of error, so that no waiting process repeats it. Throws
  /// StoreError too.
  BuildLock(const std::string& path, mode_t mode, const std::function<void()>& on_long_wait);
  BuildLock(const BuildLock&) = delete;
  BuildLock& operator=(const BuildLock&) = delete;
  ~BuildLock();

  /// Runs `build`, and passes its failure on to the processes that wait for the lock.
  void run(const std::function<void()>& build) const;

 private:
  std::string path_;
  Descriptor file_;
};

class IndexStore {
 public:
  /// Each returns places in the order in which they are to be tried. The last is memory, of which
  /// a node's ranks may take half. Throws InputError if ROUNDEL_CACHE_GIB is malformed.
  static std::vector<IndexStore> lasting_places(int ranks_on_node);
  static std::vector<IndexStore> places_for_one_process();

  /// Gives the folder, or "memory".
  const std::string& place() const { return place_; }
  bool is_memory() const { return kind_ == Kind::memory; }

  /// Returns nothing if there is no such index. It cannot be evicted while it is open, but it has
  /// not been verified. Throws InputError or SystemError.
  std::optional<Index> open(const IndexName& name) const;
  /// Says whether this host has made another index of the same series.
  bool has_own_other_version(const IndexName& name) const;
  /// Throws what BuildLock does.
  BuildLock lock(const IndexName& name, const std::function<void()>& on_long_wait) const;
  /// Evicts old indexes, and stores the one that `fill` writes. It appears whole or not at all.
  /// If its size is known and cannot fit, `fill` is not called. Throws StoreError, and whatever
  /// `fill` throws.
  Index write(const IndexName& name, const std::function<void(IndexWriter&)>& fill,
              std::uint64_t known_bytes) const;

 private:
  enum class Kind : std::uint8_t { cache_folder, private_folder, unnamed_file, memory };

  IndexStore(Kind kind, std::string place, std::uint64_t limit, bool is_private = true)
      : kind_(kind), place_(std::move(place)), limit_(limit), is_private_(is_private) {}

  bool keeps_files() const { return kind_ == Kind::cache_folder || kind_ == Kind::private_folder; }
  mode_t file_mode() const { return is_private_ ? 0600 : 0666; }
  bool is_trusted() const;
  std::string path_of(const IndexName& name, const char* ending) const;
  void make_folder() const;
  Descriptor create_file(const IndexName& name, std::string& path) const;
  void publish(const IndexName& name, const Descriptor& file, const std::string& partial) const;
  void evict(const IndexName& successor) const;

  Kind kind_;
  std::string place_;
  std::uint64_t limit_;  ///< It limits a folder's indexes, or one index in memory, in bytes.
  bool is_private_;      ///< Otherwise the umask decides who may read an index.
};

}  // namespace roundel::data
