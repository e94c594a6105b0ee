// Allocates device and pinned memory, and caches what is dropped. cudaFree waits for the whole GPU,
// and so for the peers of any collective on it. Cached blocks are therefore freed only when the GPU
// is idle. All contexts on a GPU share one allocator, which any thread that has selected it may
// call.
#pragma once

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <vector>

#include "base/clock.hpp"
#include "runtime/device.hpp"

namespace roundel::cuda {

using StreamPointer = std::shared_ptr<CUstream_st>;

class CachingAllocator {
 public:
  enum class Kind : std::uint8_t {
    device,   ///< Any stream may use it.
    scratch,  ///< Device memory that only the stream given to allocate() uses.
    pinned,
  };

  /// The cache is freed when the last owner lets go. An allocation is not an owner, and may outlive
  /// them all.
  static std::shared_ptr<CachingAllocator> of(int ordinal);

  explicit CachingAllocator(int ordinal) : ordinal_(ordinal) {}

  /// Bypasses the cache, for GpuRole::compute. Dropping the memory waits for the whole GPU.
  static Allocation allocate_uncached(std::size_t bytes, Kind kind);

  /// The memory can be used from this point of `stream` on, so other streams have to wait for that
  /// one. It may be dropped while queued work still uses it.
  Allocation allocate(std::size_t bytes, Kind kind, const StreamPointer& stream);
  /// Now and then frees the blocks that have not been used for some seconds, if the GPU is idle.
  /// That spoils a graph capture, so only a call that the program has made may lead here.
  void trim();
  /// Gives up on a stream whose work may never end. Its allocations leak when they are dropped, and
  /// cudaFree is never called again. The other streams go on sharing the cache.
  void abandon(const StreamPointer& stream);

 private:
  struct Block {
    void* address = nullptr;
    std::size_t bytes = 0;
    bool pinned = false;
    cudaEvent_t last_use = nullptr;  ///< Recorded when the block is dropped.
    Clock::time_point dropped{};
  };

  std::optional<Block> take_cached(std::size_t bytes, bool pinned);
  Block create(std::size_t bytes, bool pinned);
  void release(Block block, Kind kind, const StreamPointer& stream) noexcept;
  std::vector<StreamPointer> abandoned_streams();
  void remove_owner() noexcept;
  void free_dropped_before(Clock::time_point time) noexcept;
  void destroy(const Block& block) const noexcept;
  static bool becomes_idle_within(Duration limit);

  const int ordinal_;
  const pid_t process_ = getpid();
  std::mutex mutex_;  ///< Guards what follows, and is never held during a call to CUDA.
  int owners_ = 0;
  std::multimap<std::size_t, Block> cache_;  ///< Keyed by size.
  std::vector<StreamPointer> abandoned_;
  std::minstd_rand random_;
};

}  // namespace roundel::cuda
