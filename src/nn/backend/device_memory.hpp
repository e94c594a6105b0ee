// Views and owners of a back end's memory, which the host may be unable to read.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

namespace roundel::nn {

/// Has no element access on purpose: only a back end may dereference address().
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

}  // namespace roundel::nn
