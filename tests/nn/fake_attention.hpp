// An AttentionEngine that computes on the host from the textbook formulas, and can be made wrong.
#pragma once

#include <cmath>
#include <stdexcept>
#include <vector>

#include "base/float16.hpp"
#include "nn/backend/memory.hpp"
#include "nn/cudnn/attention_engine.hpp"

namespace roundel::testing {

/// A test sets the fault, and reads the counts.
struct FakeAttentionState {
  enum Fault : std::uint8_t {
    none,
    no_engine,
    fails_to_run,
    sees_later_keys,
    wrong_key_gradient,
    skips_value_gradient,
    varies,
    no_backward_for_three_samples,
    huge_workspace_for_three_samples,
    idle,  ///< It does nothing, and so never waits for the GPU.
  };

  Fault fault = none;
  int plans = 0;
  int forward_runs = 0;
  int backward_runs = 0;
};

/// Works in bf16. Like cuDNN, the backward pass relies on the saved output and statistics.
class FakeAttentionPass final : public nn::gpu::AttentionPass {
 public:
  using State = FakeAttentionState;

  FakeAttentionPass(nn::DeviceMemory& memory, State& state, const nn::gpu::AttentionShape& shape,
                    int samples, bool backward)
      : memory_(memory), state_(state), shape_(shape), samples_(samples), backward_(backward) {}

  std::size_t workspace_bytes() const override {
    const bool huge = state_.fault == State::huge_workspace_for_three_samples && samples_ == 3;
    return huge ? std::size_t{1} << 50 : 1000 * static_cast<std::size_t>(samples_);
  }

  void run(const nn::gpu::AttentionTensors& tensors, std::byte* workspace) override {
    ++(backward_ ? state_.backward_runs : state_.forward_runs);
    if (state_.fault == State::fails_to_run) throw std::runtime_error("the launch failed");
    if (state_.fault == State::idle) return;
    queries_ = read(tensors.inputs.queries, shape_.query_width(), shape_.query_stride());
    keys_ = read(tensors.inputs.keys, shape_.key_width(), shape_.key_stride());
    values_ = read(tensors.inputs.values, shape_.key_width(), shape_.key_stride());
    statistics_.resize(shape_.statistics_bytes(samples_) / sizeof(float));
    const nn::DeviceSpan<float> saved{reinterpret_cast<float*>(tensors.statistics),
                                      statistics_.size()};
    if (backward_) {
      memory_.download(statistics_.data(), saved);
      backward(tensors);
    } else {
      forward(tensors);
      memory_.upload(saved, statistics_.data());
    }
    memory_.zero<std::byte>({workspace, workspace_bytes()});
  }

 private:
  using Floats = std::vector<float>;

  /// Calls `visit(statistic, query, key, score)` with the offsets of each pair that may attend.
  template <class Visit>
  void for_each_score(Visit visit) {
    for (int row = 0; row < samples_ * shape_.length; ++row) {
      const int first = row / shape_.length * shape_.length;
      const bool sees_all = !shape_.causal || state_.fault == State::sees_later_keys;
      const int end = sees_all ? first + shape_.length : row + 1;
      for (int head = 0; head < shape_.heads; ++head) {
        const int query = (row * shape_.heads + head) * shape_.head_size;
        for (int other = first; other < end; ++other) {
          const int key = (other * shape_.key_heads + head * shape_.key_heads / shape_.heads) *
                          shape_.head_size;
          visit(statistics_[first * shape_.heads + head * shape_.length + row - first], query, key,
                shape_.scale * dot(&queries_[query], &keys_[key]));
        }
      }
    }
  }
  float dot(const float* left, const float* right) const {
    float sum = 0;
    for (int at = 0; at < shape_.head_size; ++at) sum += left[at] * right[at];
    return sum;
  }
  void add(float* sums, float factor, const float* terms) const {
    for (int at = 0; at < shape_.head_size; ++at) sums[at] += factor * terms[at];
  }

  void forward(const nn::gpu::AttentionTensors& tensors) {
    statistics_.assign(statistics_.size(), 0);
    for_each_score([](float& total, int, int, float score) { total += std::exp(score); });
    for (float& total : statistics_) total = std::log(total);
    Floats output(queries_.size());
    for_each_score([&](float log_total, int query, int key, float score) {
      add(&output[query], std::exp(score - log_total), &values_[key]);
    });
    if (state_.fault == State::varies) output[0] *= state_.forward_runs % 2 == 0 ? 1.01F : 0.99F;
    write(output, tensors.output, shape_.query_width(), shape_.query_width());
  }

  void backward(const nn::gpu::AttentionTensors& tensors) {
    const Floats output = read(tensors.output, shape_.query_width(), shape_.query_width());
    const Floats given = read(tensors.output_gradient, shape_.query_width(), shape_.query_width());
    Floats to_queries(queries_.size());
    Floats to_keys(keys_.size());
    Floats to_values(values_.size());
    const float key_error = state_.fault == State::wrong_key_gradient ? 1.1F : 1.0F;
    for_each_score([&](float log_total, int query, int key, float score) {
      const float probability = std::exp(score - log_total);
      const float to_score =
          shape_.scale * probability *
          (dot(&given[query], &values_[key]) - dot(&given[query], &output[query]));
      add(&to_queries[query], to_score, &keys_[key]);
      add(&to_keys[key], key_error * to_score, &queries_[query]);
      add(&to_values[key], probability, &given[query]);
    });
    write(to_queries, tensors.input_gradients.queries, shape_.query_width(), shape_.query_stride());
    write(to_keys, tensors.input_gradients.keys, shape_.key_width(), shape_.key_stride());
    if (state_.fault == State::skips_value_gradient) return;
    write(to_values, tensors.input_gradients.values, shape_.key_width(), shape_.key_stride());
  }

  nn::DeviceSpan<BFloat16> span_of(std::byte* tensor, std::size_t width, std::size_t stride) const {
    return {reinterpret_cast<BFloat16*>(tensor), stride * (samples_ * shape_.length - 1) + width};
  }
  std::vector<BFloat16> download(nn::DeviceSpan<BFloat16> span) const {
    std::vector<BFloat16> stored(span.size());
    memory_.download(stored.data(), span);
    return stored;
  }
  Floats read(std::byte* tensor, std::size_t width, std::size_t stride) const {
    const std::vector<BFloat16> stored = download(span_of(tensor, width, stride));
    Floats dense(width * samples_ * shape_.length);
    for (std::size_t at = 0; at < dense.size(); ++at) {
      dense[at] = static_cast<float>(stored[at / width * stride + at % width]);
    }
    return dense;
  }
  void write(const Floats& dense, std::byte* tensor, std::size_t width, std::size_t stride) const {
    std::vector<BFloat16> stored = download(span_of(tensor, width, stride));
    for (std::size_t at = 0; at < dense.size(); ++at) {
      stored[at / width * stride + at % width] = BFloat16(dense[at]);
    }
    memory_.upload(span_of(tensor, width, stride), stored.data());
  }

  nn::DeviceMemory& memory_;
  State& state_;
  nn::gpu::AttentionShape shape_;
  int samples_;
  bool backward_;
  Floats queries_, keys_, values_, statistics_;
};

class FakeAttention final : public nn::gpu::AttentionEngine {
 public:
  using State = FakeAttentionState;

  FakeAttention(nn::DeviceMemory& memory, State& state) : memory_(memory), state_(state) {}

  bool suits(const nn::gpu::AttentionShape& /*shape*/) const override { return true; }
  std::unique_ptr<nn::gpu::AttentionPass> plan(const nn::gpu::AttentionShape& shape, int samples,
                                               bool backward) override {
    ++state_.plans;
    if (state_.fault == State::no_engine ||
        (state_.fault == State::no_backward_for_three_samples && backward && samples == 3)) {
      throw std::runtime_error("the fake has no engine");
    }
    return std::make_unique<FakeAttentionPass>(memory_, state_, shape, samples, backward);
  }

 private:
  nn::DeviceMemory& memory_;
  State& state_;
};

}  // namespace roundel::testing
