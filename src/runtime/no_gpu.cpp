// Stands in for cuda/runtime in a build without CUDA.
#include <stdexcept>

#include "runtime/gpu.hpp"

namespace roundel {

bool built_with_cuda() { return false; }
GpuInventory find_gpus() { return {0, "this build of Roundel has no CUDA"}; }
GpuIdentity identify_gpu(int) { throw std::logic_error("there is no GPU to identify"); }
std::unique_ptr<Device> open_gpu(int, GpuRole) {
  throw std::logic_error("there is no GPU to open");
}

}  // namespace roundel
