// Finds GPUs without creating a CUDA context on any of them.
#include <fmt/core.h>

#include <cstdlib>

#include "check.hpp"
#include "runtime/gpu.hpp"

namespace roundel {

bool built_with_cuda() { return true; }

GpuInventory find_gpus() {
  int count = 0;  // CUDA does not write this if it fails.
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {count, {}};
  cudaGetLastError();

  if (status == cudaErrorInsufficientDriver) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0) return {0, "no NVIDIA driver is installed"};
    return {0, fmt::format("the NVIDIA driver supports CUDA {}.{}, but this build needs CUDA {}",
                           driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000)};
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) return {0, cudaGetErrorString(status)};
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return {0, "no GPU is visible"};
  return {0, fmt::format("no GPU is visible with CUDA_VISIBLE_DEVICES=\"{}\"", visible)};
}

GpuIdentity identify_gpu(int ordinal) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  return {std::string(properties.uuid.bytes, sizeof properties.uuid.bytes), properties.name};
}

}  // namespace roundel
