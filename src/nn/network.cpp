#include "nn/network.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace roundel::nn {
namespace {

/// Such as "conv1: convolution + relu", after its first parameter and the layers that it covers.
std::vector<std::string> name_stages(const Graph& graph, const std::vector<Stage>& stages) {
  constexpr std::array kinds{"convolution", "linear",       "batch norm",    "relu",
                             "max pool",    "average pool", "adaptive pool", "flatten",
                             "dropout",     "add",          "concatenate",   "own layer",
                             "embedding",   "encoder",      "decoder",       "readout"};
  static_assert(kinds.size() == std::variant_size_v<Layer>);
  std::vector<std::string> names;
  auto node = graph.nodes().begin();
  for (const Stage& stage : stages) {
    std::string& name = names.emplace_back();
    if (stage.parameter_count > 0) {
      const std::string& parameter = graph.parameters()[stage.first_parameter].name;
      name.append(parameter, 0, parameter.rfind('.')).append(": ");
    }
    for (std::size_t covered = 0; covered < stage.plan.node_count; ++covered, ++node) {
      name.append(covered > 0 ? " + " : "").append(kinds.at(node->layer.index()));
    }
  }
  return names;
}

}  // namespace

Network::Network(Kernels& kernels, const Graph& graph, int capacity,
                 const std::vector<DeviceSpan<float>>& gradients)
    : kernels_(kernels), capacity_(capacity) {
  const bool has_logits = graph.has_sequences()
                              ? std::holds_alternative<Readout>(graph.nodes().back().layer)
                              : graph.output().area() == 1;
  if (graph.parameters().empty() || !has_logits) {
    throw ShapeError("a network needs parameters, and a vector of logits as its output");
  }
  const Graph trimmed = graph.without_unused_border();
  used_extent_ = trimmed.input();
  stages_ = plan_stages(kernels, trimmed, capacity, !gradients.empty());
  stage_names_ = name_stages(trimmed, stages_);
  place_parameters(trimmed, gradients);
  arena_ = place_activations(kernels, stages_, used_extent_, capacity);
  if (graph.has_sequences()) packing_.emplace(graph, capacity);
  feeder_ = kernels.make_feeder(packing_ ? packing_->table_extent() : graph.input(), capacity);
  std::size_t most_sums = 0;
  for (const Node& node : graph.nodes()) {
    if (!std::holds_alternative<BatchNorm>(node.layer)) continue;
    norm_sum_counts_.push_back(norm_sum_count(node.input.channels));
    most_sums = std::max(most_sums, norm_sum_counts_.back());
  }
  no_sums_ = kernels.allocate<double>(most_sums);
}

void Network::place_parameters(const Graph& graph,
                               const std::vector<DeviceSpan<float>>& gradients) {
  constexpr std::size_t alignment = device_alignment / sizeof(float);
  std::size_t size = 0;
  for (const Parameter& parameter : graph.parameters()) {
    size += align_up(parameter.count(), alignment);
  }
  weights_ = kernels_.allocate<float>(size);
  std::size_t offset = 0;
  for (const Parameter& parameter : graph.parameters()) {
    if (!gradients.empty() && gradients.at(parameters_.size()).size() != parameter.count()) {
      throw ShapeError("the gradient of " + parameter.name + " has the wrong size");
    }
    parameters_.push_back(weights_.span().slice(offset, parameter.count()));
    offset += align_up(parameter.count(), alignment);
  }
  for (Stage& stage : stages_) {
    for (std::size_t own = 0; own < stage.parameter_count; ++own) {
      const std::size_t index = stage.first_parameter + own;
      for (Operands* operands : {&stage.forward, &stage.backward}) {
        operands->parameters.emplace_back(parameters_[index]);
        operands->parameter_gradients.push_back(gradients.empty() ? DeviceSpan<float>()
                                                                  : gradients[index]);
      }
    }
  }
}

void Network::set_weights(const std::vector<float>& weights) {
  std::size_t offset = 0;
  for (const DeviceSpan<float>& parameter : parameters_) {
    if (offset + parameter.size() > weights.size()) throw ShapeError("too few weights");
    kernels_.upload(parameter, weights.data() + offset);
    offset += parameter.size();
  }
}

std::vector<float> Network::weights() const {
  std::vector<float> weights;
  weights.reserve(weights_.span().size());
  for (const DeviceSpan<float>& parameter : parameters_) {
    weights.resize(weights.size() + parameter.size());
    kernels_.download(weights.data() + weights.size() - parameter.size(), parameter);
  }
  return weights;
}

DeviceBatch Network::feed(const HostBatch& batch) {
  if (batch.samples < 1 || batch.samples > capacity_) {
    throw std::out_of_range("a batch is empty, or larger than the network was planned for");
  }
  if (packing_.has_value() != (batch.type == SampleType::token)) {
    throw std::invalid_argument("layers on sequences read tokens, and no others do");
  }
  if (!packing_) {
    const DeviceBatch fed = feeder_->feed(batch);
    kernels_.import_samples(fed.raw, used_extent_, stages_.front().forward.input());
    return fed;
  }
  HostBatch tables = batch;
  tables.data = reinterpret_cast<const std::byte*>(packing_->pack(
      reinterpret_cast<const std::int32_t*>(batch.data), batch.indices, batch.samples));
  DeviceBatch fed = feeder_->feed(tables);
  packing_->place(reinterpret_cast<const std::int32_t*>(fed.raw.data.address()));
  fed.labels = {packing_->targets(),
                static_cast<std::size_t>((*packing_)[Utterance::answer].rows())};
  return fed;
}

LossOperands Network::run_stages(const HostBatch& batch, const TrainingPass* pass) {
  const TrainingPass how = pass != nullptr ? *pass : TrainingPass{};
  const DeviceBatch fed = feed(batch);
  static const std::string input = "input";
  if (layer_done_ && pass != nullptr) layer_done_(input, /*backward=*/false);
  if (how.on_fed) how.on_fed();
  for (Stage& stage : stages_) {
    for (Operands* operands : {&stage.forward, &stage.backward}) {
      operands->samples = batch.samples;
      operands->training = pass != nullptr;
      operands->share = how.sample_weight * static_cast<float>(batch.samples);
      operands->random_key = how.random_key;
      operands->sample_indices = fed.indices;
      operands->sum_over_ranks = how.sum_over_ranks;
      operands->packing = packing_ ? &*packing_ : nullptr;
    }
    stage.plan.implementation->forward(stage.forward);
    if (pass != nullptr) report(stage, /*backward=*/false);
  }
  const Stage& last = stages_.back();
  return {.rows = packing_ ? static_cast<int>(fed.labels.size()) : batch.samples,
          .classes = last.output.channels,
          .logits = last.forward.output,
          .labels = fed.labels,
          .gradient_scale = how.sample_weight,
          .loss_scale = how.loss_scale,
          .label_smoothing = how.label_smoothing,
          .logit_gradient = pass != nullptr ? last.backward.output_gradient : Activations(),
          .totals = {}};
}

void Network::report(const Stage& stage, bool backward) const {
  if (layer_done_) layer_done_(stage_names_[&stage - stages_.data()], backward);
}

std::vector<float> Network::logits(const HostBatch& batch) {
  const LossOperands loss = run_stages(batch, nullptr);
  std::vector<float> values(static_cast<std::size_t>(loss.rows) * loss.classes);
  kernels_.download_activations(values.data(), loss.logits, std::ssize(values));
  return values;
}

void Network::evaluate(const HostBatch& batch, DeviceSpan<float> totals) {
  LossOperands loss = run_stages(batch, nullptr);
  loss.totals = totals;
  kernels_.softmax_cross_entropy(loss);
}

void Network::forward(const HostBatch& batch, const TrainingPass& pass, DeviceSpan<float> totals) {
  LossOperands loss = run_stages(batch, &pass);
  loss.totals = totals;
  kernels_.softmax_cross_entropy(loss);
  static const std::string name = "loss";
  if (layer_done_) layer_done_(name, /*backward=*/false);
}

void Network::backward(const GradientReady& ready) {
  for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) {
    if (!stage->learns) continue;
    if (stage->repeats_input) {
      const Stage& source = stages_[stage->inputs.front().stage];
      source.plan.implementation->repeat(source.backward);
    }
    stage->plan.implementation->backward(stage->backward);
    for (std::size_t own = stage->parameter_count; own > 0; --own) {
      ready(stage->first_parameter + own - 1);
    }
    for (std::size_t index = 0; index < stage->inputs.size(); ++index) {
      if (!stage->inputs[index].adds_gradient) continue;
      const Stage& source = stages_[stage->inputs[index].stage];
      kernels_.add_activations(source.backward.output_gradient,
                               stage->backward.input_gradients[index],
                               stage->backward.samples * source.output.count());
    }
    report(*stage, /*backward=*/true);
  }
}

void Network::stand_in(const SumOverRanks& sum_over_ranks) {
  const auto add_nothing = [&](std::size_t count) {
    const DeviceSpan<double> sums = no_sums_.span().slice(0, count);
    kernels_.zero({reinterpret_cast<float*>(sums.address()), sums.bytes() / sizeof(float)});
    sum_over_ranks(sums);
  };
  std::for_each(norm_sum_counts_.begin(), norm_sum_counts_.end(), add_nothing);
  std::for_each(norm_sum_counts_.rbegin(), norm_sum_counts_.rend(), add_nothing);
}

}  // namespace roundel::nn
