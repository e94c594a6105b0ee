// Finds and opens GPUs. The build links either cuda/runtime or no_gpu.cpp, which finds none.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

#include "runtime/device.hpp"

namespace roundel {

struct GpuInventory {
  int count = 0;
  std::string why_none;
};

struct GpuIdentity {
  std::string uuid;  ///< Unlike an ordinal, this is the same in every process.
  std::string model;
};

bool built_with_cuda();

/// Neither of these takes any memory on a GPU.
GpuInventory find_gpus();
GpuIdentity identify_gpu(int ordinal);

enum class GpuRole : std::uint8_t {
  /// The library's. Its stream has high priority, so that a collective starts as soon as a few
  /// blocks of the backward pass end. It allocates during steps, so dropped memory is cached.
  communication,
  /// The trainer's. It allocates before the first step and sizes cuDNN's workspace by what is left,
  /// so dropped memory is freed at once. Running out of memory throws OutOfGpuMemory.
  compute,
};

/// The message says how much memory was needed and how much there is.
class OutOfGpuMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Selects the GPU on the calling thread. Throws if the build has no code for it.
std::unique_ptr<Device> open_gpu(int ordinal, GpuRole role = GpuRole::communication);

}  // namespace roundel
