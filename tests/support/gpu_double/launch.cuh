// Stands in for cuda/runtime/launch.cuh, so that a host compiler builds the same kernel bodies.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <type_traits>

#include "support/gpu_double/device_work.hpp"
#include "support/gpu_double/thread_block.hpp"

namespace roundel::cuda {

template <class Body>
[[nodiscard]] cudaError_t launch(cudaStream_t stream, std::size_t count, Body body) {
  static_assert(sizeof(Body) + sizeof count <= 4096, "a kernel's arguments are limited to 4 KiB");
  static_assert(std::is_trivially_copyable_v<Body>, "a kernel's arguments are copied as bytes");
  if (count == 0) return cudaSuccess;
  return gpu_double::enqueue("a kernel", stream, [count, body] {
    // Going outwards from the middle breaks a body that depends on the index before or after it.
    for (std::size_t index = count / 2; index < count; ++index) body(index);
    for (std::size_t index = count / 2; index-- > 0;) body(index);
  });
}

template <class Body>
[[nodiscard]] cudaError_t launch_blocks(cudaStream_t stream, unsigned blocks, unsigned threads,
                                        Body body) {
  static_assert(sizeof(Body) <= 4096, "a kernel's arguments are limited to 4 KiB");
  static_assert(std::is_trivially_copyable_v<Body>, "a kernel's arguments are copied as bytes");
  if (blocks == 0) return cudaSuccess;
  if (threads == 0 || threads > 1024) return cudaErrorInvalidConfiguration;
  return gpu_double::enqueue("a kernel", stream,
                             [=] { gpu_double::run_grid(blocks, threads, body); });
}

}  // namespace roundel::cuda
