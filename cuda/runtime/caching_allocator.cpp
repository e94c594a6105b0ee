#include "caching_allocator.hpp"

#include <cuda.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <thread>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "check.hpp"
#include "roundel/errors.hpp"

namespace roundel::cuda {
namespace {

/// A program whose steps take longer than this does not notice the cost of allocating again.
constexpr Duration unused_block_lifetime = std::chrono::seconds(5);
/// Polling a busy GPU costs `event_latency`, so only a few calls of trim() do it. They are drawn at
/// random, as a fixed period might always miss the part of a step in which the GPU is idle.
constexpr unsigned trims_per_poll = 64;
/// Even an idle GPU needs a moment to reach an event.
constexpr Duration event_latency = std::chrono::microseconds(200);

/// Rounds up by at most an eighth and at most 2 MiB, so that similar requests share a block.
std::size_t block_size_for(std::size_t bytes) {
  const std::size_t unit = std::clamp<std::size_t>(std::bit_floor(bytes) / 8, 256, 2 << 20);
  return round_up(std::max<std::size_t>(bytes, 1), unit);
}

#if CUDART_VERSION >= 12050
/// Returns null if the driver is older than 12.5. The library must start without a driver, so it
/// cannot link to one.
template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &address, 12050, cudaEnableDefault) != cudaSuccess) {
    cudaGetLastError();
  }
  return reinterpret_cast<Function*>(address);
}
#endif

/// Whether one event can stand for the work on all streams, which needs CUDA 12.5.
bool has_context_events() {
#if CUDART_VERSION >= 12050
  static const bool found = driver_function<void>("cuCtxRecordEvent") != nullptr;
  return found;
#else
  return false;
#endif
}

/// Makes `event` stand for the work queued so far on all of the GPU's streams, and returns whether
/// that worked. Without context events, the work is waited for instead.
bool record_all_streams([[maybe_unused]] cudaEvent_t event) {
#if CUDART_VERSION >= 12050
  if (has_context_events()) {
    static auto* const get_context = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    static auto* const record = driver_function<decltype(cuCtxRecordEvent)>("cuCtxRecordEvent");
    CUcontext context = nullptr;
    return get_context(&context) == CUDA_SUCCESS && record(context, event) == CUDA_SUCCESS;
  }
#endif
  return cudaDeviceSynchronize() == cudaSuccess;
}

}  // namespace

std::shared_ptr<CachingAllocator> CachingAllocator::of(int ordinal) {
  // These are never destroyed, since a program may drop memory in its last destructors.
  static std::mutex& mutex = *new std::mutex;
  static auto& allocators = *new std::map<int, CachingAllocator>;
  std::unique_lock lock(mutex);
  CachingAllocator& allocator = allocators.try_emplace(ordinal, ordinal).first->second;
  lock = std::unique_lock(allocator.mutex_);
  ++allocator.owners_;
  lock.unlock();
  return {&allocator, [](CachingAllocator* owned) { owned->remove_owner(); }};
}

Allocation CachingAllocator::allocate_uncached(std::size_t bytes, Kind kind) {
  void* memory = nullptr;
  if (kind == Kind::pinned) {
    check(cudaMallocHost(&memory, bytes),
          ("pinning " + in_mebibytes(bytes) + " of the host's memory").c_str());
    return {static_cast<std::byte*>(memory), cudaFreeHost};
  }
  const cudaError_t status = cudaMalloc(&memory, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    throw_out_of_memory("training needs at least " + in_mebibytes(bytes) + " more");
  }
  check(status, "cudaMalloc");
  return {static_cast<std::byte*>(memory), cudaFree};
}

Allocation CachingAllocator::allocate(std::size_t bytes, Kind kind, const StreamPointer& stream) {
  const std::optional<Block> cached = take_cached(bytes, kind == Kind::pinned);
  const Block block = cached ? *cached : create(block_size_for(bytes), kind == Kind::pinned);
  Allocation memory(static_cast<std::byte*>(block.address),
                    [this, block, kind, stream](std::byte*) { release(block, kind, stream); });
  if (cached) check(cudaStreamWaitEvent(stream.get(), block.last_use, 0), "cudaStreamWaitEvent");
  return memory;
}

void CachingAllocator::trim() {
  const Clock::time_point stale = Clock::now() - unused_block_lifetime;
  {
    const std::lock_guard lock(mutex_);
    if (random_() % trims_per_poll != 0 || !abandoned_.empty()) return;
    const auto is_stale = [&](const auto& entry) { return entry.second.dropped < stale; };
    if (std::ranges::none_of(cache_, is_stale)) return;
  }
  check(cudaSetDevice(ordinal_), "cudaSetDevice");
  if (has_context_events() && becomes_idle_within(event_latency)) free_dropped_before(stale);
}

void CachingAllocator::abandon(const StreamPointer& stream) {
  const std::lock_guard lock(mutex_);
  abandoned_.push_back(stream);
}

std::vector<StreamPointer> CachingAllocator::abandoned_streams() {
  const std::lock_guard lock(mutex_);
  return abandoned_;
}

// The smallest block that fits is taken, unless more than half of it would lie unused.
std::optional<CachingAllocator::Block> CachingAllocator::take_cached(std::size_t bytes,
                                                                     bool pinned) {
  const std::lock_guard lock(mutex_);
  const auto end = cache_.upper_bound(2 * block_size_for(bytes));
  for (auto entry = cache_.lower_bound(bytes); entry != end; ++entry) {
    if (entry->second.pinned == pinned) return cache_.extract(entry).mapped();
  }
  return std::nullopt;
}

CachingAllocator::Block CachingAllocator::create(std::size_t bytes, bool pinned) {
  Block block{.bytes = bytes, .pinned = pinned};
  const auto try_to_allocate = [&] {
    return pinned ? cudaMallocHost(&block.address, bytes) : cudaMalloc(&block.address, bytes);
  };
  cudaError_t status = try_to_allocate();
  if (status == cudaErrorMemoryAllocation && abandoned_streams().empty() &&
      becomes_idle_within(std::chrono::seconds(10))) {
    cudaGetLastError();
    free_dropped_before(Clock::time_point::max());
    status = try_to_allocate();
  }
  if (status == cudaErrorMemoryAllocation && !pinned) {
    cudaGetLastError();
    std::size_t free = 0;
    std::size_t total = 0;
    cudaMemGetInfo(&free, &total);
    throw Error(fmt::format(
        "out of memory on GPU {}: {} more are needed to exchange tensors, and {} of {} are free. "
        "Use a smaller batch or model, or check what else is using the GPU (nvidia-smi).",
        ordinal_, describe_bytes(bytes), describe_bytes(free), describe_bytes(total)));
  }
  check(status, pinned ? "cudaMallocHost" : "cudaMalloc");
  check(cudaEventCreateWithFlags(&block.last_use, cudaEventDisableTiming),
        "cudaEventCreateWithFlags");
  return block;
}

void CachingAllocator::release(Block block, Kind kind, const StreamPointer& stream) noexcept {
  if (getpid() != process_) return;  // A forked child must not call CUDA.
  const std::vector<StreamPointer> abandoned = abandoned_streams();
  if (std::ranges::count(abandoned, stream) > 0) return;
  cudaSetDevice(ordinal_);  // Any thread may drop an allocation.
  const bool on_any_stream = kind == Kind::device;
  // The block's next use would wait for all streams, and so for one that may never move on.
  const auto is_busy = [](const auto& stuck) {
    return cudaStreamQuery(stuck.get()) != cudaSuccess;
  };
  if (on_any_stream && std::ranges::any_of(abandoned, is_busy)) return;
  const bool recorded = on_any_stream
                            ? record_all_streams(block.last_use)
                            : cudaEventRecord(block.last_use, stream.get()) == cudaSuccess;
  block.dropped = Clock::now();
  // Without context events the GPU has just been waited for, and is known to be idle only now.
  if (on_any_stream && !has_context_events()) {
    free_dropped_before(block.dropped - unused_block_lifetime);
  }
  std::unique_lock lock(mutex_);
  if (recorded && owners_ > 0) {
    cache_.emplace(block.bytes, block);
    return;
  }
  lock.unlock();
  if (abandoned.empty()) destroy(block);
}

void CachingAllocator::remove_owner() noexcept {
  std::unique_lock lock(mutex_);
  if (--owners_ > 0) return;
  lock.unlock();
  free_dropped_before(Clock::time_point::max());
}

void CachingAllocator::free_dropped_before(Clock::time_point time) noexcept {
  std::multimap<std::size_t, Block> unused;
  {
    const std::lock_guard lock(mutex_);
    if (!abandoned_.empty()) return;
    for (auto entry = cache_.begin(); entry != cache_.end();) {
      const auto current = entry++;
      if (current->second.dropped < time) unused.insert(cache_.extract(current));
    }
  }
  for (const auto& entry : unused) destroy(entry.second);
}

void CachingAllocator::destroy(const Block& block) const noexcept {
  cudaSetDevice(ordinal_);
  cudaEventDestroy(block.last_use);
  block.pinned ? cudaFreeHost(block.address) : cudaFree(block.address);
}

bool CachingAllocator::becomes_idle_within(Duration limit) {
  cudaEvent_t end = nullptr;
  check(cudaEventCreateWithFlags(&end, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  bool idle = false;
  if (record_all_streams(end)) {
    const Clock::time_point deadline = Clock::now() + limit;
    while (!(idle = cudaEventQuery(end) == cudaSuccess) && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
  cudaEventDestroy(end);
  return idle;
}

}  // namespace roundel::cuda
