// The back end for the host's processors, and the table of its tuned kernels.
#include <oneapi/dnnl/dnnl.h>
#include <sys/mman.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <new>

#include "nn/cpu/loops.hpp"
#include "nn/cpu/operators.hpp"

namespace roundel::nn {
namespace cpu {
namespace {

class HostMemory final : public Memory {
 public:
  void* stream() const override { return nullptr; }
  Allocation allocate_bytes(std::size_t bytes) override { return allocate_host(bytes); }
  void upload_bytes(void* device, const void* host, std::size_t bytes) override {
    std::memcpy(device, host, bytes);
  }
  void download_bytes(void* host, const void* device, std::size_t bytes) override {
    std::memcpy(host, device, bytes);
  }
  void zero_bytes(void* device, std::size_t bytes) override { std::memset(device, 0, bytes); }
};

class HostFeeder final : public Feeder {
 public:
  explicit HostFeeder(std::size_t bytes) : memory_(allocate_host(bytes)) {}
  std::byte* stage() override { return static_cast<std::byte*>(memory_.get()); }
  const std::byte* submit(std::size_t /*bytes*/) override { return stage(); }

 private:
  Allocation memory_;
};

class HostStopwatch final : public Stopwatch {
 public:
  void end_lap() override { moment(++ended_) = Clock::now(); }
  double read_lap() override {
    const Clock::time_point start = moment(read_++);
    return std::chrono::duration<double>(moment(read_) - start).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point& moment(std::size_t number) { return moments_[number % moments_.size()]; }

  std::array<Clock::time_point, most_unread_laps + 1> moments_{Clock::now()};
  std::size_t ended_ = 0;
  std::size_t read_ = 0;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(Precision precision, Precision stored) {
    workspace_.precision = precision;
    workspace_.stored = stored;
  }

  std::string name() const override { return "cpu"; }
  Memory& memory() override { return memory_; }
  MathKernels& math() override { return *math_; }
  TensorKernels& tensors() override { return *tensors_; }
  OptimizerKernels& optimizer() override { return *optimizer_; }
  std::unique_ptr<Feeder> make_feeder(std::size_t bytes) override {
    return std::make_unique<HostFeeder>(bytes);
  }
  std::unique_ptr<Stopwatch> make_stopwatch() override { return std::make_unique<HostStopwatch>(); }

  std::vector<TunedKernel> tuned_kernels() override {
    const auto by = [this](auto* plan) { return std::bind_front(plan, std::ref(workspace_)); };
    const auto pools = [this](const PlanRequest& request) {
      return workspace_.precision == Precision::fp32 && suits_pooled_convolution(request);
    };
    return {{{"conv2d", "relu", "max_pool2d"}, by(plan_pooled_convolution), pools},
            {{"conv2d"}, by(plan_convolution)},
            {{"linear", "relu"}, by(plan_linear)},
            {{"linear"}, by(plan_linear)},
            {{"batch_norm", "add", "relu"}, by(plan_batch_norm)},
            {{"batch_norm", "add"}, by(plan_batch_norm)},
            {{"batch_norm", "relu"}, by(plan_batch_norm)},
            {{"batch_norm"}, by(plan_batch_norm)},
            {{"max_pool2d"}, by(plan_max_pool)},
            {{"avg_pool2d"}, by(plan_average_pool)},
            {{"adaptive_avg_pool2d"}, by(plan_average_pool)},
            {{"flatten"}, by(plan_flatten)},
            {{"dropout"}, by(plan_dropout)}};
  }

 private:
  Workspace workspace_;
  HostMemory memory_;
  std::unique_ptr<MathKernels> math_ = make_math_kernels();
  std::unique_ptr<TensorKernels> tensors_ = make_tensor_kernels(workspace_);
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
  constexpr std::size_t widest_vector = 64;
  constexpr std::size_t huge_page = 2 << 20;
  const bool huge = bytes >= 2 * huge_page;
  const std::size_t alignment = huge ? huge_page : device_alignment;
  const std::size_t size = align_up(bytes + widest_vector, alignment);
  Allocation memory(std::aligned_alloc(alignment, size), std::free);
  if (!memory) throw std::bad_alloc();
  // Many systems give huge pages only on request. A refusal only costs speed.
  if (huge) ::madvise(memory.get(), bytes / huge_page * huge_page, MADV_HUGEPAGE);
  std::memset(memory.get(), 0, bytes + widest_vector);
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
