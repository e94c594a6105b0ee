// A graph made runnable on a back end: its weights, its operators and the memory between them.
// The constructor allocates every tensor. A Network never communicates by itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nn/backend/kernels.hpp"
#include "nn/graph/packing.hpp"
#include "nn/passes/stages.hpp"
#include "roundel/train/graph.hpp"

namespace roundel::nn {

struct TrainingPass {
  std::uint64_t random_key = 0;
  /// One over the number of samples in the whole step.
  float sample_weight = 1.0F;
  DeviceSpan<const float> loss_scale = {};
  float label_smoothing = 0.0F;
  /// Synchronises batch norm. It must last until the backward pass has ended.
  const SumOverRanks* sum_over_ranks = nullptr;
  /// Called between the work that brings the batch into the back end and that of the first layer.
  std::function<void()> on_fed = {};
};

class Network {
 public:
  /// Called with a parameter's index once its gradient is written. Its weights may still be read.
  using GradientReady = std::function<void(std::size_t)>;
  /// Called in training, once a layer's work is queued. The name lives as long as the network.
  using LayerDone = std::function<void(const std::string& name, bool backward)>;

  /// `gradients` is where each parameter's gradient goes; with none it cannot train. The graph's
  /// output is the logits.
  Network(Kernels& kernels, const Graph& graph, int capacity,
          const std::vector<DeviceSpan<float>>& gradients = {});

  const std::vector<DeviceSpan<float>>& parameters() const { return parameters_; }
  /// All parameters end to end.
  void set_weights(const std::vector<float>& weights);
  std::vector<float> weights() const;

  /// A row for each sample, or for each token of the answers. The labels do not matter.
  std::vector<float> logits(const HostBatch& batch);
  /// Overwrites `totals` with the batch's.
  void evaluate(const HostBatch& batch, DeviceSpan<float> totals);
  /// Like evaluate(), but with dropout and the batch's own statistics, and ready for backward() to
  /// give the gradients of the weighted loss.
  void forward(const HostBatch& batch, const TrainingPass& pass, DeviceSpan<float> totals);
  void backward(const GradientReady& ready);
  /// In place of both passes, on a rank with no samples: adds zeros to the other ranks' sums.
  void stand_in(const SumOverRanks& sum_over_ranks);
  void watch_layers(LayerDone done) { layer_done_ = std::move(done); }

 private:
  void place_parameters(const Graph& graph, const std::vector<DeviceSpan<float>>& gradients);
  DeviceBatch feed(const HostBatch& batch);
  void report(const Stage& stage, bool backward) const;
  LossOperands run_stages(const HostBatch& batch, const TrainingPass* pass);

  Kernels& kernels_;
  int capacity_;
  Extent used_extent_;
  std::vector<Stage> stages_;
  std::vector<std::string> stage_names_;
  LayerDone layer_done_;
  Buffer<float> weights_;
  Buffer<std::byte> arena_;
  std::optional<Packing> packing_;
  std::unique_ptr<Feeder> feeder_;
  std::vector<DeviceSpan<float>> parameters_;
  std::vector<std::size_t> norm_sum_counts_;
  Buffer<double> no_sums_;
};

}  // namespace roundel::nn
