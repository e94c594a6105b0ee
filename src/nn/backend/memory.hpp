// A back end's memory, which the host may be unable to read, and the ways to and from it.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

namespace roundel::nn {

/// A span with no element access, because only a back end may dereference address().
template <class T>
class DeviceSpan {
 public:
  DeviceSpan() = default;
  DeviceSpan(T* address, std::size_t size) : address_(address), size_(size) {}
  template <class Mutable, class = std::enable_if_t<std::is_same_v<const Mutable, T>>>
  DeviceSpan(DeviceSpan<Mutable> other) : DeviceSpan(other.address(), other.size()) {}

  T* address() const { return address_; }
  std::size_t size() const { return size_; }
  std::size_t bytes() const { return size_ * sizeof(T); }
  bool empty() const { return size_ == 0; }
  DeviceSpan slice(std::size_t offset, std::size_t size) const { return {address_ + offset, size}; }

 private:
  T* address_ = nullptr;
  std::size_t size_ = 0;
};

/// Every allocation, and every tensor placed inside one, starts at a multiple of this.
constexpr std::size_t device_alignment = 256;

constexpr std::size_t align_up(std::size_t size, std::size_t multiple = device_alignment) {
  return (size + multiple - 1) / multiple * multiple;
}

using Allocation = std::unique_ptr<void, void (*)(void*)>;

template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Allocation memory, std::size_t size) : memory_(std::move(memory)), size_(size) {}

  DeviceSpan<T> span() const { return {static_cast<T*>(memory_.get()), size_}; }

 private:
  Allocation memory_{nullptr, nullptr};
  std::size_t size_ = 0;
};

class Memory {
 public:
  virtual ~Memory() = default;

  /// The cudaStream_t on which all work is queued, or null if the memory is the host's.
  virtual void* stream() const = 0;
  /// The memory starts as zeros.
  virtual Allocation allocate_bytes(std::size_t bytes) = 0;
  /// The host's memory may be reused as soon as these two return.
  virtual void upload_bytes(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download_bytes(void* host, const void* device, std::size_t bytes) = 0;
  virtual void zero_bytes(void* device, std::size_t bytes) = 0;

  template <class T>
  Buffer<T> allocate(std::size_t count) {
    return {allocate_bytes(count * sizeof(T)), count};
  }
  template <class T>
  void upload(DeviceSpan<T> device, const T* host) {
    upload_bytes(device.address(), host, device.bytes());
  }
  template <class T>
  void download(std::remove_const_t<T>* host, DeviceSpan<T> device) {
    download_bytes(host, device.address(), device.bytes());
  }
  template <class T>
  void zero(DeviceSpan<T> values) {
    zero_bytes(values.address(), values.bytes());
  }
};

/// Brings batches into the back end's memory through a staging buffer.
class Feeder {
 public:
  virtual ~Feeder() = default;
  /// Returns host memory for the next batch. Waits if the back end is several batches behind.
  virtual std::byte* stage() = 0;
  /// Returns where the back end will find the first `bytes` of that, until the next stage().
  virtual const std::byte* submit(std::size_t bytes) = 0;
};

}  // namespace roundel::nn
