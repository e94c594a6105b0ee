// Device, Stream and Event: the memory and the ordering of work that the library and the trainer
// share. A GPU queues work on streams and runs it later. The host does all work at once and ignores
// streams. Any thread may use a Device after calling select().
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "roundel/tensor.hpp"

namespace roundel {

/// An allocation may outlive its Device, and may be dropped while queued work still uses it.
using Allocation = std::shared_ptr<std::byte>;

/// Owns the Stream that get() returns.
using OwnedStream = std::shared_ptr<void>;

/// A point in a stream's work, like torch.cuda.Event.
class Event {
 public:
  virtual ~Event() = default;

  /// Moves the event to the end of the work that has been queued on `stream` so far.
  virtual void record(Stream stream) = 0;
  /// Returns whether the work before the event has finished.
  virtual bool query() = 0;
  /// Makes later work on `stream` wait for the event, as PyTorch's wait_event does.
  virtual void wait(Stream stream) = 0;
  /// Blocks the host until the work has finished. That work may be behind a collective that has
  /// hung, so a long wait calls `while_waiting` repeatedly, which can end it by throwing.
  virtual void synchronize(const std::function<void()>& while_waiting) = 0;
  /// Both events must have finished, and come from one Device with Timing::on.
  virtual double elapsed_seconds(const Event& end) const = 0;
};

using EventPointer = std::shared_ptr<Event>;

class Device {
 public:
  enum class Timing : bool { off, on };

  virtual ~Device() = default;

  /// Makes this the calling thread's current device.
  virtual void select() = 0;
  /// The stream on which the Device's owner queues its work. It is null on the host.
  virtual Stream stream() const = 0;
  bool is_host() const { return stream() == nullptr; }
  /// Returns another stream, whose work may overlap that of stream().
  virtual OwnedStream create_stream() = 0;

  /// Returns an event that can be recorded many times. Until then, it waits for no later work.
  virtual EventPointer create_event(Timing timing) = 0;
  /// Returns a new event at the end of `stream`, or null on the host, where no work is pending.
  virtual EventPointer record_event(Stream stream) = 0;

  /// Returns uninitialised memory that is aligned to 256 bytes. A GPU reuses memory in the order of
  /// stream(), so other streams must wait for that one before they use it.
  virtual Allocation allocate(std::size_t bytes) = 0;
  /// Returns memory that only stream() may use, so that its reuse waits for no other stream.
  virtual Allocation allocate_scratch(std::size_t bytes) { return allocate(bytes); }
  /// Returns host memory that the device copies to and from at full speed, without blocking.
  virtual Allocation allocate_staging(std::size_t bytes) { return allocate(bytes); }

  /// Frees cached memory that has long been unused, if the device is idle.
  virtual void trim_cache() {}
  /// Gives up on a device whose work will never end. Its memory leaks, as freeing it would hang.
  virtual void abandon() {}

  /// Either end may be host memory.
  virtual void copy(void* target, const void* source, std::size_t bytes, Stream stream) = 0;
  /// Repeats the eight bytes of `pattern`.
  virtual void fill(std::byte* target, std::size_t bytes, std::uint64_t pattern, Stream stream) = 0;
};

}  // namespace roundel
