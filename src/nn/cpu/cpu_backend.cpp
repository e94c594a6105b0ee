// The back end for the host's processors, and the table of its tuned kernels.
#include <oneapi/dnnl/dnnl.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "nn/cpu/operators.hpp"
#include "nn/ops/pooling.hpp"
#include "runtime/host_device.hpp"

namespace roundel::nn {
namespace cpu {
namespace {

/// Its memory has huge pages where they pay, and is followed by zeros for vector loads to run into.
class CpuDevice final : public HostDevice {
 public:
  Allocation allocate(std::size_t bytes) override {
    constexpr std::size_t widest_vector = 64;
    constexpr std::size_t huge_page = 2 << 20;
    const bool huge = bytes >= 2 * huge_page;
    const std::size_t alignment = huge ? huge_page : device_alignment;
    const std::size_t size = align_up(bytes + widest_vector, alignment);
    Allocation memory(static_cast<std::byte*>(std::aligned_alloc(alignment, size)), std::free);
    if (!memory) throw std::bad_alloc();
    // Many systems give huge pages only on request. A refusal only costs speed.
    if (huge) ::madvise(memory.get(), bytes / huge_page * huge_page, MADV_HUGEPAGE);
    std::memset(memory.get() + bytes, 0, widest_vector);
    return memory;
  }
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(Precision precision, Precision stored)
      : transformer_(make_transformer_kernels(stored)) {
    workspace_.precision = precision;
    workspace_.stored = stored;
  }

  std::string name() const override { return "cpu"; }
  DeviceMemory& memory() override { return memory_; }
  MathKernels& math() override { return *math_; }
  TensorKernels& tensors() override { return *tensors_; }
  TransformerKernels& transformer() override { return *transformer_; }
  OptimizerKernels& optimizer() override { return *optimizer_; }

  std::vector<TunedKernel> tuned_kernels() override {
    const auto by = [this](auto* plan) { return std::bind_front(plan, std::ref(workspace_)); };
    const auto pools = [this](const PlanRequest& request) {
      return workspace_.precision == Precision::fp32 && suits_pooled_convolution(request);
    };
    const auto depthwise = [](const PlanRequest& request) { return is_depthwise(request.node()); };
    // Some ops' own operators can take on the op after them.
    const auto plainly = [](const PlanRequest& request) { return request.plain_plan(request); };
    const auto in_floats = [this](auto suits) {
      return [this, suits](const PlanRequest& request) {
        return workspace_.stored == Precision::fp32 && std::invoke(suits, request);
      };
    };
    return {{{"conv2d", "relu", "max_pool2d"}, by(plan_pooled_convolution), pools},
            {{"conv2d"}, by(plan_depthwise_convolution), depthwise},
            {{"conv2d"}, by(plan_convolution)},
            {{"linear", "relu"}, by(plan_linear)},
            {{"linear"}, by(plan_linear)},
            {{"batch_norm", "add", "relu"}, by(plan_batch_norm)},
            {{"batch_norm", "add"}, by(plan_batch_norm)},
            {{"batch_norm", "relu"}, by(plan_batch_norm)},
            {{"batch_norm", "silu"}, by(plan_batch_norm)},
            {{"batch_norm"}, by(plan_batch_norm)},
            {{"max_pool2d"}, by(plan_max_pool)},
            {{"avg_pool2d"}, by(plan_average_pool)},
            {{"adaptive_avg_pool2d"}, by(plan_average_pool)},
            {{"scale_channels"}, by(plan_scale_channels)},
            {{"projection", "add"}, plainly},
            {{"attention", "first_token"}, plainly},
            {{"attention"}, plan_short_attention, in_floats(suits_short_attention)},
            {{"gelu"}, plan_gelu, in_floats(&PlanRequest::input_requires_grad)},
            {{"flatten"}, by(plan_flatten)},
            {{"dropout"}, by(plan_dropout)}};
  }

 private:
  Workspace workspace_;
  CpuDevice device_;
  DeviceMemory memory_{device_, [] {}};
  std::unique_ptr<MathKernels> math_ = make_math_kernels();
  std::unique_ptr<TensorKernels> tensors_ = make_tensor_kernels(workspace_);
  std::unique_ptr<TransformerKernels> transformer_;
  std::unique_ptr<OptimizerKernels> optimizer_ = make_optimizer_kernels();
};

}  // namespace

int vector_lanes() {
  static const int lanes = [] {
#if defined(__x86_64__)
    const auto has = [](dnnl_cpu_isa_t unit) {
      return (dnnl_get_effective_cpu_isa() & unit) == unit;
    };
    if (has(dnnl_cpu_isa_avx512_core) && __builtin_cpu_supports("avx512vl")) return 16;
    if (has(dnnl_cpu_isa_avx2)) return 8;
#endif
    return 4;
  }();
  return lanes;
}

Allocation allocate_host(std::size_t bytes) {
  Allocation memory = CpuDevice().allocate(bytes);
  std::memset(memory.get(), 0, bytes);
  return memory;
}

}  // namespace cpu

bool cpu_computes_in(Precision precision) {
  return precision == Precision::fp32 ||
         (precision == Precision::bf16 && cpu::vector_lanes() == 16);
}

std::unique_ptr<Backend> make_cpu_backend(int threads, Precision precision,
                                          bool float_activations) {
  omp_set_num_threads(threads);
  return std::make_unique<cpu::CpuBackend>(precision,
                                           float_activations ? Precision::fp32 : precision);
}

}  // namespace roundel::nn
