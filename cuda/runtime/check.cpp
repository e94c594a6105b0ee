#include "check.hpp"

#include <fmt/core.h>

#include "roundel/errors.hpp"

namespace roundel::cuda {

void check(cudaError_t status, const char* call, GpuRole role) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation && role == GpuRole::compute) {
    throw_out_of_memory(std::string(call) + " needs more");
  }
  cudaGetLastError();  // Clear the error, or the program's own next check would report it again.
  throw Error(std::string(call) + " failed: " + cudaGetErrorString(status));
}

void throw_out_of_memory(const std::string& need) {
  cudaGetLastError();
  int ordinal = 0;
  std::size_t free = 0;
  std::size_t total = 0;
  cudaGetDevice(&ordinal);
  cudaMemGetInfo(&free, &total);
  throw OutOfGpuMemory(fmt::format("out of memory on GPU {}: {}, and {} of {} are free", ordinal,
                                   need, in_mebibytes(free), in_mebibytes(total)));
}

std::string in_mebibytes(std::size_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

}  // namespace roundel::cuda
