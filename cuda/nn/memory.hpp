// Device and pinned memory. Taking or freeing it may wait for the whole GPU, so a steady step does
// neither. The GPU must have been selected.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <string>

#include "nn/backend/memory.hpp"

namespace roundel::nn::gpu {

/// Neither is cleared. The first throws OutOfGpuMemory.
Allocation allocate_device(std::size_t bytes);
Allocation allocate_pinned(std::size_t bytes);

std::size_t free_device_bytes();
std::string in_mebibytes(std::size_t bytes);

/// Any call may run out of memory, as the first launch of a kernel loads it. That is
/// OutOfGpuMemory.
void check_cuda(cudaError_t status, const char* call);

/// Throws OutOfGpuMemory. `need` says what did not fit.
[[noreturn]] void report_shortage(const std::string& need);

/// Device memory that operators share, and that holds nothing from one use to the next.
class Scratch {
 public:
  /// Moves the memory if it has to grow. CUDA lets queued work finish before it frees the old.
  template <class T>
  T* take(std::size_t count) {
    if (count * sizeof(T) > bytes_) grow(count * sizeof(T));
    return static_cast<T*>(memory_.get());
  }

  std::size_t bytes() const { return bytes_; }

 private:
  void grow(std::size_t bytes);

  Allocation memory_{nullptr, nullptr};
  std::size_t bytes_ = 0;
};

}  // namespace roundel::nn::gpu
