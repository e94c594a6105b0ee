// Stands in for cuda/nn in a build without it.
#include "nn/backend/cuda_backend.hpp"

namespace roundel::nn {

std::unique_ptr<Backend> make_cuda_backend(const CudaSettings&) {
  throw BackEndMissing("this build cannot compute on a GPU. Rebuild with cuDNN and cuBLAS");
}

}  // namespace roundel::nn
