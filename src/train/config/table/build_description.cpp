#include "train/config/table/build_description.hpp"

#include <fmt/core.h>
#include <oneapi/dnnl/dnnl.h>

#include "packaging/gpu_versions.hpp"
#include "packaging/mpi_version.hpp"

namespace roundel::train {

std::string describe_build(const std::string& program) {
  const dnnl_version_t& onednn = *dnnl_version();
  return fmt::format("{} {}\nMPI: {}\noneDNN: {}.{}.{}\nCUDA: {}\nNCCL: {}\ncuDNN: {}", program,
                     ROUNDEL_VERSION, name_of_loaded_mpi(), onednn.major, onednn.minor,
                     onednn.patch, ROUNDEL_CUDA_VERSION, ROUNDEL_NCCL_VERSION,
                     ROUNDEL_CUDNN_VERSION);
}

}  // namespace roundel::train
