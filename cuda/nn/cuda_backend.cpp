// The back end for NVIDIA GPUs, and the table of its tuned kernels.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <stdexcept>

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

class GpuMemory final : public Memory {
 public:
  explicit GpuMemory(Gpu& gpu) : gpu_(gpu) {}

  void* stream() const override { return static_cast<cudaStream_t>(gpu_.stream); }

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

  void zero_bytes(void* device, std::size_t bytes) override {
    check_cuda(cudaMemsetAsync(device, 0, bytes, gpu_.stream), "cudaMemsetAsync");
  }

 private:
  static constexpr std::size_t landing_bytes = std::size_t{1} << 20;

  Gpu& gpu_;
  Allocation landing_ = allocate_pinned(landing_bytes);
  Event landed_;
};

/// Each of these interfaces only forwards to kernels, so one class implements them all.
class CudaBackend final : public Backend, MathKernels, TensorKernels, OptimizerKernels {
 public:
  CudaBackend(const CudaSettings& settings, int generation) : gpu_{settings, generation} {}

  std::string name() const override { return "cuda"; }
  Memory& memory() override { return memory_; }
  MathKernels& math() override { return *this; }
  TensorKernels& tensors() override { return *this; }
  OptimizerKernels& optimizer() override { return *this; }
  std::unique_ptr<Feeder> make_feeder(std::size_t size) override {
    return gpu::make_feeder(gpu_, size);
  }
  std::unique_ptr<Stopwatch> make_stopwatch() override { return gpu::make_stopwatch(gpu_); }

  std::vector<TunedKernel> tuned_kernels() override {
    const auto by = [this](auto* plan) { return std::bind_front(plan, std::ref(gpu_)); };
    const auto linear = std::bind_front(plan_linear, std::ref(gpu_), std::ref(cublas_));
    return {{{"conv2d", "relu"}, plan_convolution_},
            {{"conv2d"}, plan_convolution_},
            {{"linear", "relu"}, linear},
            {{"linear"}, linear},
            {{"batch_norm", "add", "relu"}, by(plan_batch_norm)},
            {{"batch_norm", "add"}, by(plan_batch_norm)},
            {{"batch_norm", "relu"}, by(plan_batch_norm)},
            {{"batch_norm"}, by(plan_batch_norm)},
            {{"max_pool2d"}, by(plan_pool)},
            {{"avg_pool2d"}, by(plan_pool)},
            {{"adaptive_avg_pool2d"}, by(plan_pool)},
            {{"flatten"}, by(plan_flatten)},
            {{"dropout"}, by(plan_dropout)}};
  }

 private:
  void gemm(const Matrix& left, const Matrix& right, const GemmOutput& output) override {
    const auto typed = [](const Matrix& matrix) {
      return TypedMatrix{matrix.values,  Precision::fp32, matrix.rows,
                         matrix.columns, matrix.stride,   matrix.transposed};
    };
    cublas_.gemm(typed(left), typed(right),
                 {output.values, Precision::fp32, output.stride, output.accumulate});
  }
  void sum_rows(const Matrix& values, float* sums) override {
    sum_columns(gpu_.stream, grid_of(values.rows, values.columns), values.values, sums,
                gpu_.partial_sums);
  }
  void run(std::int64_t rows, std::int64_t columns, const RowTask& task) override {
    run_row_task(gpu_.stream, grid_of(rows, columns), task);
  }
  void add(DeviceSpan<float> sums, DeviceSpan<const float> values) override {
    accumulate(gpu_.stream, sums, values.address());
  }
  void add(DeviceSpan<double> sums, DeviceSpan<const float> values) override {
    accumulate(gpu_.stream, sums, values.address());
  }

  std::size_t bytes(const Extent& extent, int samples) const override {
    return tensor_bytes(extent, samples, gpu_.queue().type);
  }
  void import_samples(const RawSamples& raw, const Extent& kept, Activations output) override {
    gpu::import_samples(gpu_.queue(), raw, kept, output.address());
  }
  void add(Activations sums, Activations terms, std::int64_t count) override {
    add_values(gpu_.queue(), count, terms.address(), sums.address());
  }
  void download(float* host, Activations values, std::int64_t count) override {
    auto* widened = gpu_.terms.take<float>(count);
    to_floats(gpu_.queue(), count, values.address(), widened);
    memory_.download_bytes(host, widened, sizeof(float) * count);
  }
  void copy_columns(const ColumnCopyOf<std::byte>& copy) override {
    gpu::copy_columns(gpu_.stream, copy);
  }
  void activate(const Activation& function, std::int64_t count, Activations input,
                Activations output) override {
    const ProfiledRange range("activation forward");
    gpu::activate(gpu_.queue(), function, count, input.address(), output.address());
  }
  void activate_backward(const Activation& function, std::int64_t count, Activations saved,
                         Activations output_gradient, Activations input_gradient) override {
    const ProfiledRange range("activation backward");
    gpu::activate_backward(gpu_.queue(), function, count, saved.address(),
                           output_gradient.address(), input_gradient.address());
  }
  void cross_entropy(const LossOperands& operands) override {
    const ProfiledRange range("loss");
    const Grid grid = grid_of(operands.rows, total_count);
    auto* rows = gpu_.terms.take<float>(grid.count());
    row_losses(gpu_.queue(), operands, rows);
    sum_columns(gpu_.stream, grid, rows, operands.totals.address(), gpu_.partial_sums);
  }

  void unscale_and_clip(const std::vector<UpdateOperands>& tensors, const StepRule& rule,
                        DeviceSpan<const float> totals, DeviceSpan<StepState> state,
                        const SumOverRanks* sum_over_ranks) override {
    const ProfiledRange range("unscale and clip");
    judge_gradients(gpu_.stream, tensors, rule, totals.address(), state.address(), sum_over_ranks,
                    gpu_.terms);
  }

  void update(const std::vector<UpdateOperands>& tensors, const UpdateRule& rule,
              DeviceSpan<const StepState> state) override {
    const ProfiledRange range("update");
    update_weights(gpu_.stream, tensors, rule, state.address());
  }

  Gpu gpu_;
  std::function<Plan(const PlanRequest&)> plan_convolution_ = make_convolution_planner(gpu_);
  Cublas cublas_{gpu_};
  GpuMemory memory_{gpu_};
};

}  // namespace

std::size_t tensor_bytes(const Extent& extent, int samples, Precision type) {
  const std::int64_t limit = std::numeric_limits<std::int32_t>::max() / extent.count();
  if (samples > limit) {
    throw OutOfGpuMemory(fmt::format(
        "a tensor on the GPU holds under 2^31 values, so at most {} samples of {}, not {}", limit,
        describe(extent), samples));
  }
  return size_of(type) * samples * extent.count();
}

}  // namespace gpu

std::unique_ptr<Backend> make_cuda_backend(const CudaSettings& settings) {
  gpu::check_cuda(cudaSetDevice(settings.gpu), "cudaSetDevice");
  const int generation = gpu::generation_of(settings.gpu);
  if (settings.precision == Precision::bf16 && generation < gpu::ampere) {
    throw PrecisionMissing(
        fmt::format("GPU {} has compute capability {}.x, and bf16 needs 8.0 (Ampere) or newer. Use "
                    "fp16",
                    settings.gpu, generation));
  }
  return std::make_unique<gpu::CudaBackend>(settings, generation);
}

}  // namespace roundel::nn

// The module's other symbols are hidden, so this never reaches the loader's function of that name.
roundel::nn::Backend* roundel_new_cuda_backend(const roundel::nn::CudaSettings& settings) {
  return roundel::nn::make_cuda_backend(settings).release();
}
