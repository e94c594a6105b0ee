#include "runtime/host_device.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/clock.hpp"
#include "base/text.hpp"
#include "roundel/errors.hpp"

namespace roundel {
namespace {

/// The host's work has always finished, so an event only notes the time.
class HostEvent final : public Event {
 public:
  void record(Stream) override { time_ = Clock::now(); }
  bool query() override { return true; }
  void wait(Stream) override {}
  void synchronize(const std::function<void()>&) override {}
  double elapsed_seconds(const Event& end) const override {
    return std::chrono::duration<double>(static_cast<const HostEvent&>(end).time_ - time_).count();
  }

 private:
  Clock::time_point time_;
};

}  // namespace

EventPointer HostDevice::create_event(Timing) { return std::make_shared<HostEvent>(); }

Allocation HostDevice::allocate(std::size_t bytes) {
  constexpr std::size_t alignment = 256;
  void* memory = std::aligned_alloc(alignment, round_up(bytes + 1, alignment));
  if (memory == nullptr) {
    throw Error(fmt::format("out of memory: cannot allocate {}", describe_bytes(bytes)));
  }
  return {static_cast<std::byte*>(memory), std::free};
}

void HostDevice::copy(void* target, const void* source, std::size_t bytes, Stream) {
  if (bytes > 0 && target != source) std::memmove(target, source, bytes);
}

void HostDevice::fill(std::byte* target, std::size_t bytes, std::uint64_t pattern, Stream) {
  if (pattern == 0 && bytes > 0) return static_cast<void>(std::memset(target, 0, bytes));
  constexpr std::size_t width = sizeof pattern;
  std::size_t done = 0;
  for (; done + width <= bytes; done += width) std::memcpy(target + done, &pattern, width);
  if (done < bytes) std::memcpy(target + done, &pattern, bytes - done);
}

}  // namespace roundel
