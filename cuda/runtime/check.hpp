// Turns the CUDA runtime's status codes into exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <string>

#include "runtime/gpu.hpp"

namespace roundel::cuda {

/// Throws unless the call succeeded. Any call may run out of memory, because the first launch of a
/// kernel loads it.
void check(cudaError_t status, const char* call, GpuRole role = GpuRole::communication);

/// Throws OutOfGpuMemory for the current GPU. `need` says what did not fit.
[[noreturn]] void throw_out_of_memory(const std::string& need);

std::string in_mebibytes(std::size_t bytes);

}  // namespace roundel::cuda
