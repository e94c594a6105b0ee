// The kernels that a Device itself launches.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace roundel::cuda {

[[nodiscard]] cudaError_t launch_fill(cudaStream_t stream, std::byte* target, std::size_t bytes,
                                      std::uint64_t pattern);
/// Fails if the build has no code for the GPU.
[[nodiscard]] cudaError_t launch_empty_kernel(cudaStream_t stream);

}  // namespace roundel::cuda
