// The Kernels interface on the host's processors.
#include <oneapi/dnnl/dnnl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <new>
#include <numeric>
#include <stdexcept>

#include "base/overloaded.hpp"
#include "nn/cpu/operators.hpp"
#include "nn/cpu/stored_values.hpp"
#include "nn/ops/layer_maths.hpp"

namespace roundel::nn {
namespace onednn {
namespace {

template <class Element, class Value, class Convert>
void import_as(const RawSamples& raw, const Extent& kept, Value* output, Convert value_of) {
  const auto* elements = reinterpret_cast<const Element*>(raw.data.address());
  parallel_for(raw.samples, kept.count(), [&](auto part) {
    const std::int64_t channels = kept.channels;
    const std::int64_t width = kept.width;
    for (std::int64_t plane = part.begin * channels; plane < part.end * channels; ++plane) {
      Value* image = output + plane / channels * kept.count() + plane % channels;
      for (std::int64_t row = 0; row < kept.height; ++row) {
        const Element* from = elements + plane * raw.extent.area() + row * raw.extent.width;
        Value* to = image + row * width * channels;
        for (std::int64_t column = 0; column < width; ++column) {
          to[column * channels] = Value(value_of(from[column], static_cast<int>(plane % channels)));
        }
      }
    }
  });
}

template <class Value>
void import_into(const RawSamples& raw, const Extent& kept, Value* to) {
  if (raw.type == SampleType::pixel) {
    import_as<std::uint8_t>(raw, kept, to,
                            [](std::uint8_t pixel, int) { return pixel_value(pixel); });
  } else if (raw.type == SampleType::photo) {
    import_as<std::uint8_t>(
        raw, kept, to, [](std::uint8_t pixel, int channel) { return photo_value(pixel, channel); });
  } else {
    import_as<float>(raw, kept, to, [](float value, int) { return value; });
  }
}

/// On one thread and in a fixed number of lanes, so that every rank gets the same bits.
double sum_of_squares(DeviceSpan<const float> values) {
  constexpr std::size_t lanes = 32;
  std::array<double, lanes> sums{};
  parallel_for(1, 1, [&](auto) {
    const float* value = values.address();
    const auto add_squares = [&](std::size_t count) {
      for (std::size_t lane = 0; lane < count; ++lane) {
        sums[lane] += static_cast<double>(value[lane]) * value[lane];
      }
    };
    std::size_t left = values.size();
    for (; left >= lanes; left -= lanes, value += lanes) add_squares(lanes);
    add_squares(left);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class Sum>
void add_to(DeviceSpan<Sum> sums, DeviceSpan<const float> values) {
  for_each_element(static_cast<std::int64_t>(sums.size()),
                   [sum = sums.address(), value = values.address()](std::int64_t index) {
                     sum[index] += value[index];
                   });
}

/// With the kind fixed at compile time the loop has no branch, and is vectorised.
template <OptimizerKind Kind>
void update_tensor(const UpdateOperands& tensor, const UpdateRule& rule, const StepState& shared) {
  parallel_for(static_cast<std::int64_t>(tensor.weights.size()), 1, [&](auto part) {
    UpdateRule fixed = rule;
    fixed.kind = Kind;
    const StepState state = shared;
    const float scale = rule.factor(state);
    const float* gradients = tensor.gradient.address();
    float* weights = tensor.weights.address();
    float* first = tensor.first_moment.address();
    float* second = tensor.second_moment.address();
#pragma omp simd
    for (std::int64_t index = part.begin; index < part.end; ++index) {
      const float gradient = clip(gradients[index], scale, fixed.clip_value);
      if (is_adam(Kind)) {
        adam_update(fixed, state, gradient, weights[index], first[index], second[index]);
      } else {
        sgd_update(fixed, gradient, weights[index], first[index]);
      }
    }
  });
}

class HostFeeder final : public Feeder {
 public:
  HostFeeder(Kernels& kernels, const Extent& extent, int capacity)
      : kernels_(kernels),
        extent_(extent),
        samples_(kernels.allocate<std::byte>(capacity * sample_bytes(extent, SampleType::float32))),
        labels_(kernels.allocate<std::int32_t>(capacity)),
        indices_(kernels.allocate<std::int64_t>(capacity)) {}

  DeviceBatch feed(const HostBatch& batch) override {
    const auto samples =
        samples_.span().slice(0, batch.samples * sample_bytes(extent_, batch.type));
    kernels_.upload(samples, batch.data);
    kernels_.upload(labels_.span().slice(0, batch.samples), batch.labels);
    kernels_.upload(indices_.span().slice(0, batch.samples), batch.indices);
    return {{samples, batch.type, extent_, batch.samples}, labels_.span(), indices_.span()};
  }

 private:
  Kernels& kernels_;
  Extent extent_;
  Buffer<std::byte> samples_;
  Buffer<std::int32_t> labels_;
  Buffer<std::int64_t> indices_;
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

class CpuKernels final : public Kernels {
 public:
  CpuKernels(Precision precision, Precision stored) {
    workspace_.precision = precision;
    workspace_.stored = stored;
  }

  std::string device() const override { return "cpu"; }
  void* stream() const override { return nullptr; }
  std::unique_ptr<Feeder> make_feeder(const Extent& extent, int capacity) override {
    return std::make_unique<HostFeeder>(*this, extent, capacity);
  }
  std::unique_ptr<Stopwatch> make_stopwatch() override { return std::make_unique<HostStopwatch>(); }

  Allocation allocate_bytes(std::size_t bytes) override { return allocate_host(bytes); }
  void upload_bytes(void* device, const void* host, std::size_t bytes) override {
    std::memcpy(device, host, bytes);
  }
  void download_bytes(void* host, const void* device, std::size_t bytes) override {
    std::memcpy(host, device, bytes);
  }

  std::size_t activation_bytes(const Extent& extent, int capacity) const override {
    return with_value_type(workspace_.stored, [](auto value) { return sizeof value; }) * capacity *
           extent.count();
  }

  Plan plan(const PlanRequest& request) override {
    if (workspace_.precision == Precision::fp32 && is_pooled_convolution(request)) {
      return plan_pooled_convolution(request, workspace_);
    }
    const Node& node = request.node();
    const Precision stored = workspace_.stored;
    return std::visit(
        Overloaded{
            [&](const Convolution&) { return plan_convolution(*rows_, request, workspace_); },
            [&](const Linear&) { return plan_linear(*rows_, request, workspace_); },
            [&](const BatchNorm&) { return plan_batch_norm(request, workspace_); },
            [&](const AveragePool&) { return plan_average_pool(node, stored); },
            [&](const AdaptiveAveragePool&) { return plan_average_pool(node, stored); },
            [&](const Add&) { return plan_join(*this, node, stored); },
            [&](const Concatenate&) { return plan_join(*this, node, stored); },
            [&](const Relu&) { return plan_relu(node, stored); },
            [&](const MaxPool&) { return plan_max_pool(node, request.capacity, stored); },
            [&](const Flatten&) { return plan_flatten(node, stored); },
            [&](const Dropout&) { return plan_dropout(node, stored); },
            [](const auto&) -> Plan { throw std::logic_error("no back end plans this layer"); }},
        node.layer);
  }

  RowKernels& rows() override { return *rows_; }

  void import_samples(const RawSamples& raw, const Extent& kept, Activations output) override {
    with_value_type(workspace_.stored,
                    [&]<class Value>(Value) { import_into(raw, kept, values_in<Value>(output)); });
  }

  void add_activations(Activations sums, Activations terms, std::int64_t count) override {
    with_value_type(workspace_.stored, [&]<class Value>(Value) {
      for_each_element(count, [sum = values_in<Value>(sums),
                               term = values_in<Value>(terms)](std::int64_t index) {
        sum[index] = Value(float(sum[index]) + float(term[index]));
      });
    });
  }

  void download_activations(float* host, Activations values, std::int64_t count) override {
    with_value_type(workspace_.stored,
                    [&]<class Value>(Value) { convert(values_in<Value>(values), count, host); });
  }

  void softmax_cross_entropy(const LossOperands& operands) override {
    if (workspace_.stored == Precision::fp32) return loss_on_floats(operands);
    const std::int64_t count = std::int64_t{operands.rows} * operands.classes;
    const std::size_t bytes = sizeof(float) * count;
    workspace_.activations.reserve(2 * bytes);
    LossOperands wide = operands;
    wide.logits = {workspace_.activations.as<std::byte>(), bytes};
    convert(values_in<BFloat16>(operands.logits), count, floats(wide.logits));
    if (operands.logit_gradient.empty()) return loss_on_floats(wide);
    wide.logit_gradient = {wide.logits.address() + bytes, bytes};
    loss_on_floats(wide);
    convert(floats(wide.logit_gradient), count, values_in<BFloat16>(operands.logit_gradient));
  }

  void zero(DeviceSpan<float> values) override { std::memset(values.address(), 0, values.bytes()); }
  void add(DeviceSpan<float> sums, DeviceSpan<const float> values) override {
    add_to(sums, values);
  }
  void add(DeviceSpan<double> sums, DeviceSpan<const float> values) override {
    add_to(sums, values);
  }

  void judge(const std::vector<UpdateOperands>& tensors, const StepRule& rule,
             DeviceSpan<const float> totals, DeviceSpan<StepState> state,
             const SumOverRanks* sum_over_ranks) override {
    double sum = 0;
    if (rule.needs_norm()) {
      for (const UpdateOperands& tensor : tensors) sum += sum_of_squares(tensor.gradient);
      if (sum_over_ranks != nullptr) (*sum_over_ranks)({&sum, 1});
    }
    judge_step(rule, totals.address(), sum, *state.address());
  }

  void update(const std::vector<UpdateOperands>& tensors, const UpdateRule& rule,
              DeviceSpan<const StepState> state) override {
    if (!state.address()->applies) return;
    using enum OptimizerKind;
    const auto update_one = rule.kind == sgd        ? update_tensor<sgd>
                            : rule.kind == nesterov ? update_tensor<nesterov>
                            : rule.kind == adam     ? update_tensor<adam>
                                                    : update_tensor<adamw>;
    for (const UpdateOperands& tensor : tensors) update_one(tensor, rule, *state.address());
  }

 private:
  void loss_on_floats(const LossOperands& operands) {
    workspace_.lists.reserve(sizeof(RowLoss) * operands.rows);
    auto* rows = workspace_.lists.as<RowLoss>();
    const float scale = operands.gradient_scale *
                        (operands.loss_scale.empty() ? 1.0F : *operands.loss_scale.address());
    parallel_for(operands.rows, operands.classes, [&](auto part) {
      for (std::int64_t row = part.begin; row < part.end; ++row) {
        const std::int64_t start = row * operands.classes;
        rows[row] = row_loss(
            floats(operands.logits) + start, operands.classes,
            {operands.labels.address()[row], operands.label_smoothing}, scale,
            operands.logit_gradient.empty() ? nullptr : floats(operands.logit_gradient) + start);
      }
    });
    std::array<double, total_count> totals{};
    for (int row = 0; row < operands.rows; ++row) {
      totals[total_loss] += rows[row].loss;
      totals[total_correct] += rows[row].correct ? 1 : 0;
      totals[total_in_top_five] += rows[row].in_top_five ? 1 : 0;
      totals[total_targets] += 1;
    }
    std::copy(totals.begin(), totals.end(), operands.totals.address());
  }

  Workspace workspace_;
  std::unique_ptr<RowKernels> rows_ = make_row_kernels();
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
  // Many systems give huge pages only on request. Without them it is slower, and otherwise the
  // same.
  if (huge) ::madvise(memory.get(), bytes / huge_page * huge_page, MADV_HUGEPAGE);
  std::memset(memory.get(), 0, bytes + widest_vector);
  return memory;
}

}  // namespace onednn

bool cpu_computes_in(Precision precision) {
  return precision == Precision::fp32 ||
         (precision == Precision::bf16 && onednn::vector_lanes() == 16);
}

std::unique_ptr<Kernels> make_cpu_kernels(int threads, Precision precision,
                                          bool float_activations) {
  omp_set_num_threads(threads);
  return std::make_unique<onednn::CpuKernels>(precision,
                                              float_activations ? Precision::fp32 : precision);
}

}  // namespace roundel::nn
