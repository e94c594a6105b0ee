#include "memory.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "nn/backend/cuda_back_end.hpp"
#include "runtime/check.hpp"

namespace roundel::nn::gpu {

std::string in_mebibytes(std::size_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

std::size_t free_device_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return free;
}

void check_cuda(cudaError_t status, const char* call) {
  if (status == cudaErrorMemoryAllocation) report_shortage(std::string(call) + " needs more");
  cuda::check(status, call);
}

Allocation allocate_device(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    report_shortage("training needs at least " + in_mebibytes(bytes) + " more");
  }
  cuda::check(status, "cudaMalloc");
  return {memory, [](void* address) { cudaFree(address); }};
}

Allocation allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  cuda::check(cudaMallocHost(&memory, bytes),
              ("pinning " + in_mebibytes(bytes) + " of the host's memory").c_str());
  return {memory, [](void* address) { cudaFreeHost(address); }};
}

void report_shortage(const std::string& need) {
  cudaGetLastError();
  int ordinal = 0;
  std::size_t free = 0;
  std::size_t total = 0;
  cudaGetDevice(&ordinal);
  cudaMemGetInfo(&free, &total);
  throw OutOfGpuMemory(fmt::format("out of memory on GPU {}: {}, and {} of {} are free", ordinal,
                                   need, in_mebibytes(free), in_mebibytes(total)));
}

void Scratch::grow(std::size_t bytes) {
  memory_.reset();
  bytes_ = 0;
  memory_ = allocate_device(bytes);
  bytes_ = bytes;
}

}  // namespace roundel::nn::gpu
