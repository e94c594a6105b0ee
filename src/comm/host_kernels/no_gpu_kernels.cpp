// Stands in for cuda/collectives in a build without CUDA, in which no GPU can be opened.
#include "runtime/kernels.hpp"

namespace roundel {

void convert_on_gpu(Stream, const Conversion*, std::size_t, DataType, DataType, int) {
  throw std::logic_error("this build has no CUDA");
}

void launch_on_gpu(Stream, const DeviceTask&) { throw std::logic_error("this build has no CUDA"); }

}  // namespace roundel
