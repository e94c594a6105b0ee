// An owned file descriptor.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "support/gpu_double/device_work.hpp"

namespace roundel::gpu_double {

/// Checks a system call that the double itself cannot do without.
inline void require_success(bool succeeded, const char* call) {
  if (!succeeded) violation(std::string(call) + " failed: " + std::strerror(errno));
}

class Descriptor {
 public:
  Descriptor() = default;
  /// Takes ownership of the descriptor that `call` returned.
  Descriptor(int number, const char* call) : number_(number) { require_success(number >= 0, call); }
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace roundel::gpu_double
