// Merely linking cuBLAS costs a process 200 MiB, so the back end is a module that only a run on a
// GPU loads. The program's run path leads to it, in the build folder and when installed.
#include <dlfcn.h>

#include <string>

#include "nn/backend/cuda_backend.hpp"

namespace roundel::nn {

std::unique_ptr<Backend> make_cuda_backend(const CudaSettings& settings) {
  // Never closed: CUDA's libraries leave threads and exit handlers behind.
  void* module = ::dlopen("libroundel-train-cuda-" ROUNDEL_VERSION ".so", RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? ::dlsym(module, "roundel_new_cuda_backend") : nullptr;
  if (entry == nullptr) {
    throw BackEndMissing(std::string("the GPU back end cannot be loaded: ") + ::dlerror() +
                         ". It needs cuDNN and cuBLAS: add their folders to LD_LIBRARY_PATH");
  }
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&roundel_new_cuda_backend)>(entry)(settings));
}

}  // namespace roundel::nn
