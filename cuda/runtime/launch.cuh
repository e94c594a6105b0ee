// How every kernel is launched. A kernel is a functor that handles one index and shares nothing
// with its neighbours, so the tests can swap this one header and run the same body on the host.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>

namespace roundel::cuda {

template <class Body>
__global__ void for_each_index(std::size_t count, const __grid_constant__ Body body) {
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t index = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; index < count;
       index += stride) {
    body(index);
  }
}

/// Queues `body(index)` for every index below `count`, in no particular order.
template <class Body>
[[nodiscard]] cudaError_t launch(cudaStream_t stream, std::size_t count, Body body) {
  static_assert(sizeof(Body) + sizeof count <= 4096, "a kernel's arguments are limited to 4 KiB");
  if (count == 0) return cudaSuccess;
  constexpr std::size_t threads = 256;
  const std::size_t blocks = std::min<std::size_t>((count + threads - 1) / threads, 1 << 16);
  void* arguments[] = {&count, &body};
  return cudaLaunchKernel(reinterpret_cast<const void*>(&for_each_index<Body>),
                          dim3(static_cast<unsigned>(blocks)), dim3(threads), arguments, 0, stream);
}

}  // namespace roundel::cuda
