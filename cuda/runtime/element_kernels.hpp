// The library's kernels. They only queue work on the stream.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "runtime/elements.hpp"
#include "runtime/tasks.hpp"

namespace roundel::cuda {

/// Converts up to a hundred runs in each launch.
void convert(const Conversion* runs, std::size_t run_count, DataType from, DataType to, int divisor,
             cudaStream_t stream);
void fill(std::byte* target, std::size_t bytes, std::uint64_t pattern, cudaStream_t stream);
void run(const DeviceTask& task, cudaStream_t stream);
/// Fails if the build has no code for the GPU.
[[nodiscard]] cudaError_t launch_empty_kernel(cudaStream_t stream);

}  // namespace roundel::cuda
