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

cublasOperation_t operation_on(const TypedMatrix& matrix) {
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

void Cublas::gemm(const Matrix& left, const Matrix& right, Precision operand_type,
                  const GemmOutput& product, Precision product_type) {
  const auto typed = [](const Matrix& matrix, bool is_float) {
    return TypedMatrix{reinterpret_cast<std::byte*>(const_cast<float*>(matrix.values)),
                       matrix.rows,
                       matrix.columns,
                       matrix.stride,
                       0,
                       is_float,
                       matrix.transposed};
  };
  gemm(typed(left, false), typed(right, false),
       typed({product.values, left.rows, right.columns, product.stride},
             product_type == Precision::fp32),
       operand_type, {.accumulate = product.accumulate});
}

// cuBLAS is column-major, so it sees every matrix transposed and the operands swap places.
void Cublas::gemm(const TypedMatrix& left, const TypedMatrix& right, const TypedMatrix& product,
                  Precision type, const GemmOptions& options) {
  const float beta = options.accumulate ? 1.0F : 0.0F;
  const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
  const int m = narrow(right.columns), n = narrow(left.rows), k = narrow(left.columns);
  const cudaDataType operands = cuda_type(type);
  const cudaDataType result = product.is_float ? CUDA_R_32F : operands;
  const cublasComputeType_t compute = type == Precision::fp32 ? on_floats_ : CUBLAS_COMPUTE_32F;
  if (options.batches == 1) {
    return check_cublas(
        cublasGemmEx(handle_.get(), operation_on(right), operation_on(left), m, n, k,
                     &options.scale, right.values, operands, narrow(right.stride), left.values,
                     operands, narrow(left.stride), &beta, product.values, result,
                     narrow(product.stride), compute, CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  }
  check_cublas(cublasGemmStridedBatchedEx(
                   handle_.get(), operation_on(right), operation_on(left), m, n, k, &options.scale,
                   right.values, operands, narrow(right.stride), right.batch_stride, left.values,
                   operands, narrow(left.stride), left.batch_stride, &beta, product.values, result,
                   narrow(product.stride), product.batch_stride, options.batches, compute,
                   CUBLAS_GEMM_DEFAULT),
               "cublasGemmStridedBatchedEx");
}

}  // namespace roundel::nn::gpu
