// Turns the CUDA runtime's status codes into exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "roundel/errors.hpp"

namespace roundel::cuda {

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the program's own next check would report it again.
  throw Error(std::string(call) + " failed: " + cudaGetErrorString(status));
}

}  // namespace roundel::cuda
