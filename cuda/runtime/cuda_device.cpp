// The Device interface on the CUDA runtime.
#include <fmt/core.h>

#include <cmath>
#include <mutex>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "caching_allocator.hpp"
#include "check.hpp"
#include "element_kernels.hpp"
#include "runtime/gpu.hpp"

namespace roundel::cuda {
namespace {

/// Reuses events, so that a steady step creates none. A stream that was told to wait for an event
/// waits for the record of that moment, whatever becomes of the event afterwards.
class EventPool {
 public:
  explicit EventPool(int ordinal) : ordinal_(ordinal) {}
  EventPool(const EventPool&) = delete;
  EventPool& operator=(const EventPool&) = delete;
  ~EventPool() {
    cudaSetDevice(ordinal_);  // The last handle may be dropped by any thread.
    for (cudaEvent_t event : idle_) cudaEventDestroy(event);
  }

  cudaEvent_t take() {
    const std::lock_guard lock(mutex_);
    cudaEvent_t event = nullptr;
    if (idle_.empty()) {
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    } else {
      event = idle_.back();
      idle_.pop_back();
    }
    return event;
  }

  void give_back(cudaEvent_t event) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(event);
  }

 private:
  int ordinal_;
  std::mutex mutex_;
  std::vector<cudaEvent_t> idle_;
};

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(std::shared_ptr<EventPool> pool)
      : pool_(std::move(pool)), event_(pool_->take()) {}
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override { pool_->give_back(event_); }

  void record(cudaStream_t stream) { check(cudaEventRecord(event_, stream), "cudaEventRecord"); }

  bool reached() override {
    const cudaError_t status = cudaEventQuery(event_);
    if (status == cudaErrorNotReady) return false;
    check(status, "work on the GPU");
    return true;
  }

  void hold(Stream stream) override {
    check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), event_, 0), "cudaStreamWaitEvent");
  }

 private:
  std::shared_ptr<EventPool> pool_;
  cudaEvent_t event_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal) {
    select();
    events_ = std::make_shared<EventPool>(ordinal);
    // At high priority, an exchange starts as soon as a few blocks of the backward pass end.
    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, highest),
          "cudaStreamCreateWithPriority");
    stream_.reset(created, [ordinal](cudaStream_t unused) {
      cudaSetDevice(ordinal);
      cudaStreamDestroy(unused);
    });
  }

  void select() override { check(cudaSetDevice(ordinal_), "cudaSetDevice"); }
  Stream stream() const override { return stream_.get(); }

  EventPointer mark(Stream stream) override {
    auto event = std::make_shared<CudaEvent>(events_);
    event->record(static_cast<cudaStream_t>(stream));
    return event;
  }

  Allocation allocate(std::size_t bytes) override {
    return allocator_->allocate(bytes, CachingAllocator::Kind::device, stream_);
  }

  Allocation allocate_scratch(std::size_t bytes) override {
    return allocator_->allocate(bytes, CachingAllocator::Kind::scratch, stream_);
  }

  Allocation allocate_staging(std::size_t bytes) override {
    return allocator_->allocate(bytes, CachingAllocator::Kind::pinned, stream_);
  }

  void trim_cache() override { allocator_->trim(); }
  void abandon() override { allocator_->abandon(stream_); }

  void copy(void* target, const void* source, std::size_t bytes, Stream stream) override {
    if (bytes == 0 || target == source) return;
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault,
                          static_cast<cudaStream_t>(stream)),
          "cudaMemcpyAsync");
  }

  void fill(std::byte* target, std::size_t bytes, std::uint64_t pattern, Stream stream) override {
    cuda::fill(target, bytes, pattern, static_cast<cudaStream_t>(stream));
  }

  void convert(std::span<const Conversion> runs, DataType from, DataType to, int divisor) override {
    cuda::convert(runs.data(), runs.size(), from, to, divisor, stream_.get());
  }

  void run(const DeviceTask& task) override { cuda::run(task, stream_.get()); }

  // Whole warps, and about as many parts as each has terms.
  std::size_t parts_for(std::size_t terms) const override {
    return round_up(static_cast<std::size_t>(std::sqrt(terms)) + 1, 32);
  }

 private:
  int ordinal_;
  std::shared_ptr<CachingAllocator> allocator_ = CachingAllocator::of(ordinal_);
  std::shared_ptr<EventPool> events_;
  StreamPointer stream_;  ///< Shared with the allocations that were made on it.
};

/// CUDA opens a card that the kernels were not compiled for, and refuses only their launch.
void require_kernels(Device& device, int ordinal) {
  const cudaError_t status = launch_empty_kernel(static_cast<cudaStream_t>(device.stream()));
  if (status != cudaErrorNoKernelImageForDevice && status != cudaErrorUnsupportedPtxVersion &&
      status != cudaErrorInvalidDeviceFunction) {
    return check(status, "launching a kernel");
  }
  cudaGetLastError();
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, ordinal), "cudaGetDeviceProperties");
  const int architecture = 10 * card.major + card.minor;
  throw Error(
      fmt::format("GPU {} ({}) has compute capability {}.{}, but this build has code for {} ({}). "
                  "Build Roundel "
                  "with -Dgpu_architectures={}{}",
                  ordinal, card.name, card.major, card.minor, ROUNDEL_GPU_ARCHITECTURES,
                  cudaGetErrorString(status), architecture,
                  architecture < 75 ? " and CUDA 12, as CUDA 13 has dropped this card" : ""));
}

}  // namespace
}  // namespace roundel::cuda

namespace roundel {

std::unique_ptr<Device> open_gpu(int ordinal) {
  auto device = std::make_unique<cuda::CudaDevice>(ordinal);
  cuda::require_kernels(*device, ordinal);
  return device;
}

}  // namespace roundel
