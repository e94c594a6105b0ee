// A place where tensors live. On a GPU, work is queued on streams and runs later; the host does
// everything at once, ignores streams and has no events. Any thread may call a Device, after
// select().
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "roundel/tensor.hpp"
#include "runtime/elements.hpp"
#include "runtime/tasks.hpp"

namespace roundel {

/// May outlive its Device.
using Allocation = std::shared_ptr<std::byte>;

/// A point in a stream's work. It exists only once recorded, so it cannot be waited for too early.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool reached() = 0;
  /// Makes the work that is queued on `stream` from now on wait for this point.
  virtual void hold(Stream stream) = 0;
};

using EventPointer = std::shared_ptr<Event>;

class Device {
 public:
  virtual ~Device() = default;

  /// Makes this the calling thread's device.
  virtual void select() = 0;
  /// The library's own stream, on which all its transfers run in order.
  virtual Stream stream() const = 0;
  /// The end of the work queued on `stream` so far; null on the host.
  virtual EventPointer mark(Stream stream) = 0;

  /// Not initialised, and aligned to 256 bytes. A GPU reuses memory in the order of the library's
  /// stream, so other streams must wait for that one first. It may be dropped with work queued.
  virtual Allocation allocate(std::size_t bytes) = 0;
  /// The same for work on the library's stream alone, so that its reuse waits for no other stream.
  virtual Allocation allocate_scratch(std::size_t bytes) { return allocate(bytes); }
  /// Host memory that this device copies to and from at full speed, without blocking, on the
  /// library's stream.
  virtual Allocation allocate_staging(std::size_t bytes) = 0;

  /// Frees cached memory that has long been unused, if the device is idle.
  virtual void trim_cache() {}
  /// Gives up on a device whose work will not end: memory is no longer freed, as that would hang.
  virtual void abandon() = 0;

  /// Either end may be host memory.
  virtual void copy(void* target, const void* source, std::size_t bytes, Stream stream) = 0;
  /// Repeats the eight bytes of `pattern`.
  virtual void fill(std::byte* target, std::size_t bytes, std::uint64_t pattern, Stream stream) = 0;
  /// Divides, scales and converts all the runs as one piece of work on the library's stream.
  virtual void convert(std::span<const Conversion> runs, DataType from, DataType to,
                       int divisor) = 0;
  /// On the library's stream.
  virtual void run(const DeviceTask& task) = 0;
  /// How many parts suit a sum of so many terms; at least 1.
  virtual std::size_t parts_for(std::size_t terms) const = 0;
};

}  // namespace roundel
