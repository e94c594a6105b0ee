#include <launch.cuh>

#include "runtime_kernels.hpp"

namespace roundel::cuda {
namespace {

struct Fill {
  std::byte* target;
  std::uint64_t pattern;

  __device__ void operator()(std::size_t index) const {
    target[index] = static_cast<std::byte>(pattern >> (index % 8 * 8));
  }
};

struct DoNothing {
  __device__ void operator()(std::size_t) const {}
};

}  // namespace

cudaError_t launch_fill(cudaStream_t stream, std::byte* target, std::size_t bytes,
                        std::uint64_t pattern) {
  return launch(stream, bytes, Fill{target, pattern});
}

cudaError_t launch_empty_kernel(cudaStream_t stream) { return launch(stream, 1, DoNothing{}); }

}  // namespace roundel::cuda
