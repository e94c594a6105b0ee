// Batches reach the GPU through two slots of pinned and device memory, on a stream of their own, so
// that one is copied while the one before is computed on.
#include <array>
#include <cstring>

#include "operators.hpp"

namespace roundel::nn::gpu {
namespace {

class DoubleBuffer final : public Feeder {
 public:
  DoubleBuffer(Gpu& gpu, std::size_t bytes) : gpu_(gpu) {
    for (Slot& slot : slots_) {
      slot.device = allocate_device(bytes);
      slot.pinned = allocate_pinned(bytes);
    }
  }

  std::byte* stage() override {
    slots_[current_].used.record(gpu_.stream);  // All work on the last batch is queued by now.
    current_ = 1 - current_;
    slots_[current_].copied.await(gpu_.settings.while_waiting);
    return static_cast<std::byte*>(slots_[current_].pinned.get());
  }

  const std::byte* submit(std::size_t bytes) override {
    const ProfiledRange range("input");
    Slot& slot = slots_[current_];
    slot.used.hold(copies_);
    check_cuda(cudaMemcpyAsync(slot.device.get(), slot.pinned.get(), bytes, cudaMemcpyHostToDevice,
                               copies_),
               "cudaMemcpyAsync");
    slot.copied.record(copies_);
    slot.copied.hold(gpu_.stream);
    return static_cast<std::byte*>(slot.device.get());
  }

 private:
  struct Slot {
    Allocation pinned{nullptr, nullptr};
    Allocation device{nullptr, nullptr};
    Event copied;
    Event used;
  };

  Gpu& gpu_;
  OwnedStream copies_;
  std::array<Slot, 2> slots_;
  std::size_t current_ = 0;
};

}  // namespace

std::unique_ptr<Feeder> make_feeder(Gpu& gpu, std::size_t bytes) {
  return std::make_unique<DoubleBuffer>(gpu, bytes);
}

}  // namespace roundel::nn::gpu
