#include "comm/collectives/gpu_collectives.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace roundel {
namespace {

DeviceTask order_keys(const std::byte* source, std::byte* target, std::size_t bytes, DataType type,
                      KeyDirection direction) {
  const auto task = [&]<class Key>(Key) {
    return OrderKeys<Key>{reinterpret_cast<const Key*>(source), reinterpret_cast<Key*>(target),
                          bytes / sizeof(Key), direction};
  };
  if (type == DataType::float32) return task(std::int32_t{});
  return task(std::int64_t{});
}

/// A rank is often bound to one core, which NCCL's proxy thread needs to move data.
bool reached_or_yield(Event& event) {
  if (event.reached()) return true;
  std::this_thread::yield();
  return false;
}

}  // namespace

std::size_t GpuCollectives::bucket_bytes(std::size_t fusion_threshold) {
  return round_up(std::clamp(fusion_threshold, std::size_t{1} << 20, std::size_t{128} << 20), 256);
}

GpuCollectives::GpuCollectives(const Parts& parts, std::unique_ptr<DeviceGroup> group,
                               GpuClaim claim)
    : device_(parts.device),
      fabric_(parts.fabric),
      group_(std::move(group)),
      supervisor_(parts.supervisor),
      fusion_bytes_(bucket_bytes(parts.fusion_threshold)),
      fusion_buffer_(device_.allocate_scratch(fusion_bytes_)),
      claim_(std::move(claim)) {}

BucketMemory GpuCollectives::allocate_buckets(std::size_t bytes) {
  Allocation memory = device_.allocate(bytes);
  device_.fill(memory.get(), bytes, 0, device_.stream());
  synchronise();
  return {std::move(memory), nullptr};
}

// NCCL lacks 16-bit integers, adds 16-bit floats in 16 bits, and averages over all its ranks.
bool GpuCollectives::reduces_directly(const ReduceRule& rule, std::size_t tensors) const {
  const bool partial_average =
      rule.reduction == Reduction::average && rule.contributors != fabric_.job().size();
  return tensors == 1 && !needs_widening(rule) && !partial_average;
}

// The ranks keep meeting while they wait, so that one whose GPU is busy is not taken for dead.
void GpuCollectives::synchronise() {
  const EventPointer idle = device_.mark(device_.stream());
  AwakeClock clock;
  while (
      !fabric_.on_all_ranks(poll_briefly(supervisor_, [&] { return reached_or_yield(*idle); }))) {
    supervisor_.check(clock.elapsed(), {});
  }
}

void GpuCollectives::copy_now(void* target, const void* source, std::size_t bytes) {
  device_.copy(target, source, bytes, device_.stream());
  await(*device_.mark(device_.stream()));
}

void GpuCollectives::check_group() {
  if (group_) group_->settled();
}

void GpuCollectives::close_group() {
  if (group_) {
    group_->finalise();
    settle();
    group_->destroy();
  }
  claim_.reset();
}

bool GpuCollectives::abort() noexcept {
  bool dry = false;
  try {
    if (!group_ || group_->abort()) {
      const EventPointer idle = device_.mark(device_.stream());
      const Clock::time_point limit = Clock::now() + std::chrono::seconds(5);
      while (!(dry = idle->reached()) && Clock::now() < limit) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
  } catch (const std::exception&) {
    dry = true;  // A GPU that reports an error runs nothing more.
  }
  if (dry) claim_.reset();
  return dry;
}

void GpuCollectives::settle() {
  poll_until(supervisor_, [&] { return group_->settled(); });
}

void GpuCollectives::await(Event& event) {
  poll_until(supervisor_, [&] { return reached_or_yield(event); });
}

bool GpuCollectives::needs_keys(const ReduceRule& rule) {
  return (rule.reduction == Reduction::min || rule.reduction == Reduction::max) &&
         (rule.type == DataType::float32 || rule.type == DataType::float64);
}

ReduceRule GpuCollectives::to_keys(const std::byte* source, std::byte* target, std::size_t bytes,
                                   const ReduceRule& rule) {
  const bool least = rule.reduction == Reduction::min;
  device_.run(order_keys(source, target, bytes, rule.type,
                         least ? KeyDirection::for_min : KeyDirection::for_max));
  ReduceRule of_keys = rule;
  of_keys.type = rule.type == DataType::float32 ? DataType::int32 : DataType::int64;
  return of_keys;
}

void GpuCollectives::from_keys(std::byte* data, std::size_t bytes, const ReduceRule& rule) {
  device_.run(order_keys(data, data, bytes, rule.type, KeyDirection::to_floats));
}

}  // namespace roundel
