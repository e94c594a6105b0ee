#include "train/launch/memory_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/counts.hpp"

namespace roundel::train {
namespace {

template <class... Layers>
bool is_one_of(const nn::Node& node) {
  return (std::holds_alternative<Layers>(node.layer) || ...);
}

/// Whether the backward pass recomputes this value from a batch norm's input instead of storing it.
bool is_recomputed(const nn::Graph& graph, int index) {
  if (index != nn::Value::graph_input && is_one_of<nn::Relu>(graph.nodes()[index])) {
    index = graph.nodes()[index].sources.front().node;
  }
  return index != nn::Value::graph_input && is_one_of<nn::BatchNorm>(graph.nodes()[index]);
}

/// The elements of one sample that the backward pass needs: the inputs of layers with parameters.
double elements_saved_for_backward(const nn::Graph& graph) {
  std::set<int> counted;
  auto elements = static_cast<double>(graph.output().count());
  for (const nn::Node& node : graph.nodes()) {
    const int source = node.sources.front().node;
    if (node.parameter_count > 0 && !is_recomputed(graph, source) &&
        counted.insert(source).second) {
      elements += static_cast<double>(node.input.count());
    }
  }
  return elements;
}

std::string in_gibibytes(double bytes) { return fmt::format("{:.1f} GiB", bytes / (1 << 30)); }

}  // namespace

MemoryNeed estimate_memory(const Settings& settings, const TaskData& task_data, int ranks,
                           bool on_gpu) {
  const nn::Graph& graph = settings.graph;
  const auto weights = static_cast<double>(sizeof(float) * graph.weight_count());
  const double moments = (nn::is_adam(settings.optimizer.kind) ? 2 : 1) * weights;
  const std::int64_t batches_ahead =
      std::clamp<std::int64_t>(settings.steps * settings.passes, 1, 5);
  const auto samples = static_cast<double>(
      batches_ahead * nn::sample_bytes(task_data.training->extent(), task_data.training->type()));
  // A GPU holds the rest, but the first weights pass through each rank's host memory.
  MemoryNeed need{weights, samples * settings.capacity, settings.steps > 0 ? weights + moments : 0};
  if (on_gpu) return need;

  const double gradients = (settings.passes > 1 ? 2 : 1) * weights;
  need.model += gradients + make_strategy(settings.exchange)->state_bytes(weights, moments, ranks);
  const bool in_floats = settings.precision == nn::Precision::fp32 || graph.needs_floats();
  need.batches += elements_saved_for_backward(graph) * (in_floats ? 4 : 2) * settings.capacity;
  return need;
}

void check_memory(const MemoryNeed& need, std::span<const HostLimit> limits,
                  const Settings& settings, bool saves) {
  for (const HostLimit& limit : limits) {
    const double fixed = need.model * limit.ranks + (saves ? need.checkpoint : 0);
    const double total = fixed + need.batches * limit.ranks;
    if (total <= limit.amount) continue;
    const std::string figures =
        fmt::format("at least {} on each rank, and {} for {} here with the checkpoint; {} {}",
                    in_gibibytes(need.model + need.batches), in_gibibytes(total),
                    counted(limit.ranks, "rank"), limit.name, in_gibibytes(limit.amount));
    const char* fewer_ranks = limit.ranks > 1 ? ", or fewer ranks on each node" : "";
    if (fixed > limit.amount) {
      throw data::InputError(
          "--model", fmt::format("{} on samples of {} with {} classes and --optimizer {} needs {}. "
                                 "Take a smaller model{}",
                                 settings.model, describe(settings.graph.input()),
                                 settings.graph.output().channels, name_of(settings.optimizer.kind),
                                 figures, fewer_ranks));
    }
    throw data::InputError(
        settings.flags.batch_size ? "--batch-size" : "--global-batch",
        fmt::format("a micro-batch of {} needs {}. Take a smaller batch, {}--accumulate{}",
                    counted(settings.capacity, "sample"), figures, limit.ranks > 1 ? "" : "or ",
                    fewer_ranks));
  }
}

}  // namespace roundel::train
