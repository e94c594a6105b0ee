// The Kernels interface on an NVIDIA GPU.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "base/overloaded.hpp"
#include "cublas.hpp"
#include "layer_kernels.hpp"
#include "layout_kernels.hpp"
#include "loss_kernels.hpp"
#include "operators.hpp"
#include "optimizer_kernels.hpp"
#include "sum_kernels.hpp"

namespace roundel::nn {
namespace gpu {
namespace {

int generation_of(int ordinal) {
  int generation = 0;
  check_cuda(cudaDeviceGetAttribute(&generation, cudaDevAttrComputeCapabilityMajor, ordinal),
             "cudaDeviceGetAttribute");
  return generation;
}

class CudaKernels final : public Kernels {
 public:
  CudaKernels(const CudaSettings& settings, int generation) : gpu_{settings, generation} {}

  std::string device() const override { return "cuda"; }
  void* stream() const override { return static_cast<cudaStream_t>(gpu_.stream); }
  std::unique_ptr<Feeder> make_feeder(const Extent& extent, int capacity) override {
    return gpu::make_feeder(gpu_, extent, capacity);
  }
  std::unique_ptr<Stopwatch> make_stopwatch() override { return gpu::make_stopwatch(gpu_); }

  Allocation allocate_bytes(std::size_t bytes) override {
    Allocation memory = allocate_device(bytes);
    check_cuda(cudaMemsetAsync(memory.get(), 0, bytes, gpu_.stream), "cudaMemsetAsync");
    return memory;
  }

  // CUDA has taken the bytes of pageable memory by the time that it returns.
  void upload_bytes(void* device, const void* host, std::size_t bytes) override {
    check_cuda(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, gpu_.stream),
               "cudaMemcpyAsync");
  }

  // A copy straight to pageable memory would block inside CUDA, where no failure could end it.
  void download_bytes(void* host, const void* device, std::size_t bytes) override {
    for (std::size_t done = 0; done < bytes; done += landing_bytes) {
      const std::size_t part = std::min(bytes - done, landing_bytes);
      check_cuda(cudaMemcpyAsync(landing_.get(), static_cast<const std::byte*>(device) + done, part,
                                 cudaMemcpyDeviceToHost, gpu_.stream),
                 "cudaMemcpyAsync");
      landed_.record(gpu_.stream);
      landed_.await(gpu_.settings.while_waiting);
      std::memcpy(static_cast<std::byte*>(host) + done, landing_.get(), part);
    }
  }

  std::size_t activation_bytes(const Extent& extent, int capacity) const override {
    return tensor_bytes(extent, capacity, gpu_.queue().type);
  }

  Plan plan(const PlanRequest& request) override {
    const Node& node = request.node();
    return std::visit(
        Overloaded{
            [&](const Convolution&) { return convolutions_->plan(request); },
            [&](const Linear&) { return plan_linear(gpu_, cublas_, request); },
            [&](const Relu&) { return plan_relu(gpu_, node); },
            [&](const BatchNorm&) { return plan_batch_norm(gpu_, request); },
            [&](const MaxPool&) { return plan_pool(gpu_, node, request.capacity); },
            [&](const AveragePool&) { return plan_pool(gpu_, node, request.capacity); },
            [&](const AdaptiveAveragePool&) { return plan_pool(gpu_, node, request.capacity); },
            [&](const Add&) { return plan_join(gpu_, *this, node); },
            [&](const Concatenate&) { return plan_join(gpu_, *this, node); },
            [&](const Flatten&) { return plan_flatten(gpu_, node); },
            [&](const Dropout&) { return plan_dropout(gpu_, node); },
            [](const auto&) -> Plan { throw std::logic_error("no back end plans this layer"); }},
        node.layer);
  }

  RowKernels& rows() override { return *rows_; }

  void import_samples(const RawSamples& raw, const Extent& kept, Activations output) override {
    gpu::import_samples(gpu_.queue(), raw, kept, output.address());
  }

  void add_activations(Activations sums, Activations terms, std::int64_t count) override {
    add_values(gpu_.queue(), count, terms.address(), sums.address());
  }

  void download_activations(float* host, Activations values, std::int64_t count) override {
    auto* widened = gpu_.terms.take<float>(count);
    to_floats(gpu_.queue(), count, values.address(), widened);
    download_bytes(host, widened, sizeof(float) * count);
  }

  void softmax_cross_entropy(const LossOperands& operands) override {
    const ProfiledRange range("loss");
    const Grid grid = grid_of(operands.rows, total_count);
    auto* rows = gpu_.terms.take<float>(grid.count());
    row_losses(gpu_.queue(), operands, rows, gpu_.partial_sums);
    sum_columns(gpu_.stream, grid, rows, operands.totals.address(), gpu_.partial_sums);
  }

  void zero(DeviceSpan<float> values) override {
    check_cuda(cudaMemsetAsync(values.address(), 0, values.bytes(), gpu_.stream),
               "cudaMemsetAsync");
  }
  void add(DeviceSpan<float> sums, DeviceSpan<const float> values) override {
    accumulate(gpu_.stream, sums, values.address());
  }
  void add(DeviceSpan<double> sums, DeviceSpan<const float> values) override {
    accumulate(gpu_.stream, sums, values.address());
  }

  void judge(const std::vector<UpdateOperands>& tensors, const StepRule& rule,
             DeviceSpan<const float> totals, DeviceSpan<StepState> state,
             const SumOverRanks* sum_over_ranks) override {
    const ProfiledRange range("verdict");
    judge_gradients(gpu_.stream, tensors, rule, totals.address(), state.address(), sum_over_ranks,
                    gpu_.terms, gpu_.partial_sums);
  }

  void update(const std::vector<UpdateOperands>& tensors, const UpdateRule& rule,
              DeviceSpan<const StepState> state) override {
    const ProfiledRange range("update");
    update_weights(gpu_.stream, tensors, rule, state.address());
  }

 private:
  static constexpr std::size_t landing_bytes = std::size_t{1} << 20;

  Gpu gpu_;
  std::unique_ptr<OperatorFamily> convolutions_ = make_convolutions(gpu_);
  Cublas cublas_{gpu_};
  std::unique_ptr<RowKernels> rows_ = make_row_kernels(gpu_, cublas_);
  Allocation landing_ = allocate_pinned(landing_bytes);
  Event landed_;
};

}  // namespace

std::size_t tensor_bytes(const Extent& extent, int samples, Precision type) {
  const std::int64_t most = std::numeric_limits<std::int32_t>::max() / extent.count();
  if (samples > most) {
    throw OutOfGpuMemory(fmt::format(
        "a tensor on the GPU holds under 2^31 values, so at most {} samples of {}, not {}", most,
        describe(extent), samples));
  }
  return size_of(type) * samples * extent.count();
}

}  // namespace gpu

std::unique_ptr<Kernels> make_cuda_kernels(const CudaSettings& settings) {
  gpu::check_cuda(cudaSetDevice(settings.gpu), "cudaSetDevice");
  const int generation = gpu::generation_of(settings.gpu);
  if (settings.precision == Precision::bf16 && generation < gpu::ampere) {
    throw PrecisionMissing(
        fmt::format("GPU {} has compute capability {}.x, and bf16 needs 8.0 (Ampere) or newer. Use "
                    "fp16",
                    settings.gpu, generation));
  }
  return std::make_unique<gpu::CudaKernels>(settings, generation);
}

}  // namespace roundel::nn

// The module's other symbols are hidden, so this never reaches the loader's function of that name.
roundel::nn::Kernels* roundel_new_cuda_kernels(const roundel::nn::CudaSettings& settings) {
  return roundel::nn::make_cuda_kernels(settings).release();
}
