// GEMMs on cuBLAS.
#include <stdexcept>
#include <string>

#include "operators.hpp"

namespace roundel::nn::gpu {
namespace {

void check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    cuda::throw_out_of_memory(std::string(call) + " needs more");
  throw std::runtime_error(std::string(call) + " failed: " + cublasGetStatusString(status));
}

cublasComputeType_t compute_type_for_floats(const Gpu& gpu) {
  if (gpu.settings.precision == Precision::bf16) return CUBLAS_COMPUTE_32F_FAST_16BF;
  if (gpu.settings.precision == Precision::fp16) return CUBLAS_COMPUTE_32F_FAST_16F;
  return gpu.settings.tf32 && gpu.generation >= ampere ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                       : CUBLAS_COMPUTE_32F;
}

cudaDataType cuda_type(Precision type) {
  return type == Precision::fp32 ? CUDA_R_32F : type == Precision::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

cublasOperation_t operation_on(const Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

Cublas::Cublas(const Gpu& gpu) : on_floats_(compute_type_for_floats(gpu)) {
  // NVIDIA recommends 32 MiB from Hopper on, and 4 MiB before.
  const std::size_t workspace_bytes = std::size_t{gpu.generation > ampere ? 32U : 4U} << 20;
  workspace_ = gpu.device->allocate(workspace_bytes);
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle), "cublasCreate");
  handle_.reset(handle);
  // The stream comes first, because setting it discards the workspace.
  check_cublas(cublasSetStream(handle, gpu.stream), "cublasSetStream");
  check_cublas(cublasSetWorkspace(handle, workspace_.get(), workspace_bytes), "cublasSetWorkspace");
  // Otherwise the parts of a split sum may be added up in the type of the product.
  check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "cublasSetMathMode");
}

// cuBLAS is column-major, so it sees every matrix transposed and the operands swap places.
void Cublas::gemm(const Matrix& left, const Matrix& right, Precision operand_type,
                  const GemmOutput& product, Precision product_type) {
  const float alpha = 1.0F;
  const float beta = product.accumulate ? 1.0F : 0.0F;
  const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
  check_cublas(cublasGemmEx(handle_.get(), operation_on(right), operation_on(left),
                            narrow(right.columns), narrow(left.rows), narrow(left.columns), &alpha,
                            right.values, cuda_type(operand_type), narrow(right.stride),
                            left.values, cuda_type(operand_type), narrow(left.stride), &beta,
                            product.values, cuda_type(product_type), narrow(product.stride),
                            operand_type == Precision::fp32 ? on_floats_ : CUBLAS_COMPUTE_32F,
                            CUBLAS_GEMM_DEFAULT),
               "cublasGemmEx");
}

}  // namespace roundel::nn::gpu
