// Ordinary memory.
#pragma once

#include "runtime/device.hpp"

namespace roundel {

class HostDevice final : public Device {
 public:
  void select() override {}
  Stream stream() const override { return nullptr; }
  EventPointer mark(Stream) override { return nullptr; }

  Allocation allocate(std::size_t bytes) override;
  Allocation allocate_staging(std::size_t bytes) override { return allocate(bytes); }

  void abandon() override {}

  void copy(void* target, const void* source, std::size_t bytes, Stream) override;
  void fill(std::byte* target, std::size_t bytes, std::uint64_t pattern, Stream) override;
  void convert(std::span<const Conversion> runs, DataType from, DataType to, int divisor) override;
  void run(const DeviceTask& task) override;
  std::size_t parts_for(std::size_t) const override { return 1; }
};

}  // namespace roundel
