#include "comm/collectives/gpu_collectives.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace roundel {
namespace {

DeviceTask order_keys(const std::byte* source, std::byte* target, std::size_t bytes, DataType type,
                      KeyDirection direction) {
  const auto kernel = [&]<class Key>(Key) {
    return OrderKeys<Key>{reinterpret_cast<const Key*>(source), reinterpret_cast<Key*>(target),
                          bytes / sizeof(Key), direction};
  };
  if (type == DataType::float32) return kernel(std::int32_t{});
  return kernel(std::int64_t{});
}

/// Yields if the event is pending, because a rank is often bound to one core, which NCCL's proxy
/// thread needs to move data.
bool query_or_yield(Event& event) {
  if (event.query()) return true;
  std::this_thread::yield();
  return false;
}

}  // namespace

GpuClaim claim_gpu(int ordinal, GpuUser user) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<const GpuUser>> claims;
  const std::lock_guard lock(mutex);
  if (GpuClaim held = claims[ordinal].lock()) {
    return *held == GpuUser::nccl || user == GpuUser::nccl ? nullptr : held;
  }
  GpuClaim claim = std::make_shared<GpuUser>(user);
  claims[ordinal] = claim;
  return claim;
}

std::size_t GpuCollectives::bucket_bytes(std::size_t fusion_threshold) {
  return round_up(std::clamp(fusion_threshold, std::size_t{1} << 20, std::size_t{128} << 20), 256);
}

GpuCollectives::GpuCollectives(const Parts& parts, std::unique_ptr<NcclCommunicator> nccl,
                               GpuClaim claim)
    : device_(parts.device),
      hierarchy_(parts.hierarchy),
      nccl_(std::move(nccl)),
      wait_policy_(parts.wait_policy),
      fusion_bytes_(bucket_bytes(parts.fusion_threshold)),
      fusion_buffer_(device_.allocate_scratch(fusion_bytes_)),
      claim_(std::move(claim)) {}

BucketMemory GpuCollectives::allocate_buckets(std::size_t bytes) {
  Allocation memory = device_.allocate(bytes);
  device_.fill(memory.get(), bytes, 0, device_.stream());
  synchronize();
  return {std::move(memory), nullptr};
}

// NCCL lacks 16-bit integers, adds 16-bit floats in 16 bits, and averages over all its ranks.
bool GpuCollectives::reduces_directly(const ReduceRule& rule, std::size_t tensors) const {
  const bool partial_average =
      rule.reduction == Reduction::average && rule.contributors != hierarchy_.global().size();
  return tensors == 1 && !needs_widening(rule) && !partial_average;
}

// The ranks keep passing barriers while they wait, so that one with a busy GPU does not look dead.
void GpuCollectives::synchronize() {
  const EventPointer idle = device_.record_event(device_.stream());
  AwakeClock clock;
  while (
      !hierarchy_.on_all_ranks(poll_briefly(wait_policy_, [&] { return query_or_yield(*idle); }))) {
    wait_policy_.check(clock.elapsed(), {});
  }
}

void GpuCollectives::copy_now(void* target, const void* source, std::size_t bytes) {
  device_.copy(target, source, bytes, device_.stream());
  await_event(*device_.record_event(device_.stream()));
}

void GpuCollectives::share_gpu() {
  if (!nccl_ || launch_order_) return;
  follow({std::make_shared<LaunchOrder>(claim_, device_.record_event(device_.stream())), device_,
          hierarchy_, wait_policy_});
}

void GpuCollectives::check_async_error() {
  if (nccl_) nccl_->poll_async_error();
}

void GpuCollectives::close_nccl() {
  if (nccl_) {
    in_turn([this] {
      nccl_->finalise();
      finish_enqueue();
      nccl_->destroy();
    });
  }
  launch_order_.reset();
  claim_.reset();
}

bool GpuCollectives::abort() noexcept {
  bool drained = false;
  try {
    if (!nccl_ || nccl_->abort()) {
      const EventPointer idle = device_.record_event(device_.stream());
      const Clock::time_point limit = Clock::now() + std::chrono::seconds(5);
      while (!(drained = idle->query()) && Clock::now() < limit) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
  } catch (const std::exception&) {
    drained = true;  // A GPU that reports an error runs nothing more.
  }
  if (drained) {
    launch_order_.reset();
    claim_.reset();
  }
  return drained;
}

void GpuCollectives::finish_enqueue() {
  poll_until(wait_policy_, [&] { return nccl_->poll_async_error(); });
}

void GpuCollectives::await_event(Event& event) {
  poll_until(wait_policy_, [&] { return query_or_yield(event); });
}

bool GpuCollectives::needs_keys(const ReduceRule& rule) {
  return (rule.reduction == Reduction::min || rule.reduction == Reduction::max) &&
         (rule.type == DataType::float32 || rule.type == DataType::float64);
}

ReduceRule GpuCollectives::to_keys(const std::byte* source, std::byte* target, std::size_t bytes,
                                   const ReduceRule& rule) {
  const bool is_min = rule.reduction == Reduction::min;
  launch_kernel(device_, order_keys(source, target, bytes, rule.type,
                                    is_min ? KeyDirection::for_min : KeyDirection::for_max));
  ReduceRule of_keys = rule;
  of_keys.type = rule.type == DataType::float32 ? DataType::int32 : DataType::int64;
  return of_keys;
}

void GpuCollectives::from_keys(std::byte* data, std::size_t bytes, const ReduceRule& rule) {
  launch_kernel(device_, order_keys(data, data, bytes, rule.type, KeyDirection::to_floats));
}

}  // namespace roundel
