// Runs a graph on the back end under test, using nothing but the Backend interface.
#pragma once

#include <gtest/gtest.h>

#include <array>

#include "nn/back_end.hpp"
#include "nn/graph/random.hpp"
#include "nn/network.hpp"
#include "nn/reference.hpp"

namespace roundel::testing {

constexpr std::uint64_t mask_key = 77;

/// Sequences come in every length.
inline Samples random_samples(const nn::Graph& graph, int count, std::uint64_t key = 5) {
  Samples samples;
  const int length = graph.input().width;
  for (std::int64_t index = 0; index < count * graph.input().count(); ++index) {
    float value = 2 * nn::random_uniform(key, index) - 1;
    if (graph.has_sequences()) {
      const bool ended =
          static_cast<std::uint64_t>(index % length) > random_bits(~key, index / length) % length;
      value = ended
                  ? 0
                  : static_cast<float>(1 + random_bits(key, index) % (graph.output().channels - 1));
    }
    samples.values.push_back(value);
  }
  for (int index = 0; index < count; ++index) {
    samples.labels.push_back((3 * index + 1) % graph.output().channels);
    samples.indices.push_back(1000 - 7 * index);
  }
  return samples;
}

struct TrainingCall {
  float sample_weight = 1.0F;
  nn::DeviceSpan<const float> loss_scale = {};
  float label_smoothing = 0.0F;
  const nn::SumOverRanks* sum_over_ranks = nullptr;
};

class Harness {
 public:
  Harness(const nn::Graph& graph, int capacity, int threads = 1,
          nn::Precision precision = nn::Precision::fp32)
      : Harness(graph, capacity, make_tested_backend(threads, precision, graph.needs_floats())) {}

  Harness(const nn::Graph& graph, int capacity, std::unique_ptr<nn::Backend> backend,
          nn::WeightLayout layout = nn::WeightLayout::backend,
          nn::Recompute recompute = nn::Recompute::cheap_ops)
      : reads_tokens_(graph.has_sequences()),
        backend_(std::move(backend)),
        totals_(backend_->memory().allocate<float>(nn::total_count)),
        network(*backend_, graph, capacity, allocate_gradients(graph), layout, recompute) {
    // The default scale shrinks the signal at each layer, which would hide mistakes in the first.
    for (const float weight : graph.initial_weights(3)) weights.push_back(2 * weight);
    std::size_t index = 0;
    for (const nn::Parameter& parameter : graph.parameters()) {
      for (const std::size_t end = index + parameter.count(); index < end; ++index) {
        if (parameter.role != nn::Role::weight)
          weights[index] = 0.5F + nn::random_uniform(4, index);
      }
    }
    load(weights);
  }

  void load(const std::vector<double>& values) {
    network.parameters().set_weights({values.begin(), values.end()});
  }

  /// Valid until the next call.
  nn::HostBatch batch_of(const Samples& samples) {
    nn::HostBatch batch{static_cast<int>(samples.labels.size()), nn::SampleType::float32,
                        reinterpret_cast<const std::byte*>(samples.values.data()),
                        samples.labels.data(), samples.indices.data()};
    if (!reads_tokens_) return batch;
    tokens_.assign(samples.values.begin(), samples.values.end());
    batch.type = nn::SampleType::token;
    batch.data = reinterpret_cast<const std::byte*>(tokens_.data());
    return batch;
  }

  Outcome evaluate(const nn::HostBatch& batch) {
    queue_evaluation(batch);
    return read_totals();
  }

  std::vector<float> logits(const Samples& samples) {
    network.forward(batch_of(samples));
    return nn::download(*backend_, network.output());
  }

  /// Reads nothing back until all batches are queued, and returns their summed loss.
  double evaluate_in_a_row(const std::vector<Samples>& batches) {
    const auto sums = backend_->memory().allocate<double>(nn::total_count);
    for (const Samples& samples : batches) {
      queue_evaluation(batch_of(samples));
      backend_->math().add(sums.span(), totals_.span());
    }
    std::array<double, nn::total_count> read{};
    backend_->memory().download(read.data(), sums.span());
    return read[nn::total_loss];
  }

  /// Reads each gradient at the moment that it is announced.
  Outcome train(const Samples& samples, const TrainingCall& call = {}) {
    return train_on(batch_of(samples), call);
  }
  Outcome train_on(const nn::HostBatch& batch, const TrainingCall& call = {}) {
    network.forward(batch, {mask_key, call.sample_weight, call.sum_over_ranks});
    nn::cross_entropy(*backend_, network.output(),
                      {call.sample_weight, call.loss_scale, call.label_smoothing}, totals_.span());
    Outcome outcome = read_totals();
    std::size_t expected = gradients_.size();
    network.backward([&](std::size_t index) {
      EXPECT_EQ(index, --expected);
      std::vector<float> values(gradients_[index].span().size());
      network.parameters().download(index, values.data(), gradients_[index].span());
      outcome.gradient.insert(outcome.gradient.begin(), values.begin(), values.end());
    });
    EXPECT_EQ(expected, 0U);
    return outcome;
  }

 private:
  void queue_evaluation(const nn::HostBatch& batch) {
    network.forward(batch);
    nn::cross_entropy(*backend_, network.output(), {}, totals_.span());
  }

  std::vector<nn::DeviceSpan<float>> allocate_gradients(const nn::Graph& graph) {
    std::vector<nn::DeviceSpan<float>> spans;
    for (const nn::Parameter& parameter : graph.parameters()) {
      spans.push_back(
          gradients_.emplace_back(backend_->memory().allocate<float>(parameter.count())).span());
    }
    return spans;
  }

  Outcome read_totals() {
    std::array<float, nn::total_count> totals{};
    backend_->memory().download(totals.data(), totals_.span());
    return {totals[nn::total_loss],
            static_cast<int>(totals[nn::total_correct]),
            static_cast<int>(totals[nn::total_in_top_five]),
            static_cast<int>(totals[nn::total_targets]),
            {}};
  }

  bool reads_tokens_;
  std::vector<std::int32_t> tokens_;
  std::unique_ptr<nn::Backend> backend_;
  nn::Buffer<float> totals_;
  std::vector<nn::Buffer<float>> gradients_;

 public:
  nn::Network network;
  std::vector<double> weights;
};

/// The layer in front learns only through the input gradient of the layers under test.
inline nn::Graph sandwich(nn::SampleShape input, const std::vector<nn::Layer>& layers) {
  nn::Graph graph(input);
  graph.add(nn::Convolution{input.channels, 1}, "front");
  for (const nn::Layer& layer : layers) graph.add(layer, "tested");
  return graph.add(nn::Flatten{}).add(nn::Linear{4}, "back");
}

}  // namespace roundel::testing
