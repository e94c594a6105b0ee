// The two ways to launch a kernel, whose body is a functor. The tests replace this one header, and
// so run the same bodies on the host.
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

template <class Body>
__global__ void in_each_thread(const __grid_constant__ Body body) {
  body();
}

/// Queues `body(index)` for every index below `count`. The calls run in any order, and cannot
/// communicate.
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

/// Queues `body()` on every thread of a one-dimensional grid. The body may use threadIdx, blockIdx,
/// shared memory, __syncthreads() and warp shuffles, but not inline PTX, which the tests cannot
/// run.
template <class Body>
[[nodiscard]] cudaError_t launch_blocks(cudaStream_t stream, unsigned blocks, unsigned threads,
                                        Body body) {
  static_assert(sizeof(Body) <= 4096, "a kernel's arguments are limited to 4 KiB");
  if (blocks == 0) return cudaSuccess;
  void* arguments[] = {&body};
  return cudaLaunchKernel(reinterpret_cast<const void*>(&in_each_thread<Body>), dim3(blocks),
                          dim3(threads), arguments, 0, stream);
}

}  // namespace roundel::cuda
