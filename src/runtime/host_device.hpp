// The Device for ordinary memory. It has no state, so one can be made wherever it is needed.
#pragma once

#include "runtime/device.hpp"

namespace roundel {

class HostDevice : public Device {
 public:
  void select() override {}
  Stream stream() const override { return nullptr; }
  OwnedStream create_stream() override { return nullptr; }
  EventPointer create_event(Timing timing) override;
  EventPointer record_event(Stream) override { return nullptr; }

  Allocation allocate(std::size_t bytes) override;
  void copy(void* target, const void* source, std::size_t bytes, Stream) override;
  void fill(std::byte* target, std::size_t bytes, std::uint64_t pattern, Stream) override;
};

}  // namespace roundel
