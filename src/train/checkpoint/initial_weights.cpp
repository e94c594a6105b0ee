// Loads the weights of --init-from, and fits their head (the last layer) to the run's classes.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <span>

#include "train/checkpoint/stored_model.hpp"
#include "train/tasks/class_matching.hpp"

namespace roundel::train {
namespace {

/// Sets the bias of a new head, if the task has chosen one.
ParameterSource with_output_bias(ParameterSource values, const TaskData& task_data,
                                 const Settings& settings) {
  const std::vector<float>& bias = task_data.output_bias;
  if (bias.empty()) return values;
  const std::vector<GrowingAxis> head = models::find_head(*settings.flags.model, settings.options);
  const std::vector<nn::Parameter>& parameters = settings.graph.parameters();
  for (std::size_t index = parameters.size(); index-- > 0;) {
    if (axis_in(head, index) == nullptr || !parameters[index].name.ends_with("bias") ||
        parameters[index].count() != bias.size())
      continue;
    return [values, bias, index](std::size_t parameter, float* target) {
      if (parameter != index) return values(parameter, target);
      std::ranges::copy(bias, target);
    };
  }
  return values;
}

/// EfficientNet draws a larger head the fewer its classes are, whose first gradients would wreck a
/// trained backbone. So the new head of an ImageNet model starts as small as a ResNet's.
nn::Graph with_small_head(const Settings& settings, const std::vector<GrowingAxis>& head) {
  nn::Graph graph = settings.graph;
  for (const GrowingAxis& axis : head) {
    const nn::Parameter& parameter = graph.parameters()[axis.parameter];
    if (settings.recipe.fine_tuning_share == 1 || parameter.shape.size() < 2) continue;
    graph.start(parameter.name, {nn::Distribution::normal, 0.01F});
  }
  return graph;
}

/// Rows can be reordered only if each parameter of the head has exactly one for each class.
bool has_row_per_class(const std::vector<GrowingAxis>& head, const nn::Graph& graph) {
  std::set<std::size_t> seen;
  return std::ranges::all_of(head, [&](const GrowingAxis& one) {
    const std::vector<std::int64_t>& shape = graph.parameters()[one.parameter].shape;
    return seen.insert(one.parameter).second && one.axis < shape.size() &&
           shape[one.axis] == graph.output().channels;
  });
}

/// Returns, for each output of the run, the stored row that it takes, or a negative number.
std::vector<int> choose_rows(const ModelDescription& stored, const ModelDescription& wanted) {
  std::vector<int> rows = match_classes(wanted.class_names, stored.class_names);
  rows.resize(wanted.classes, unknown_class);
  // Outputs that --num-classes added beyond the names stay where they are.
  const auto named = std::max(std::ssize(wanted.class_names), std::ssize(stored.class_names));
  for (auto row = static_cast<int>(named); row < std::min(wanted.classes, stored.classes); ++row) {
    rows[row] = row;
  }
  return rows;
}

bool is_identity(const std::vector<int>& rows, int stored_classes) {
  int next = 0;
  return !rows.empty() && std::ssize(rows) == stored_classes &&
         std::ranges::all_of(rows, [&](int row) { return row == next++; });
}

std::string report_rows(const std::vector<int>& rows, const StoredModel& stored,
                        const ModelDescription& wanted) {
  ClassNames kept, fresh, dropped;
  for (std::size_t row = 0; row < wanted.class_names.size(); ++row) {
    (rows[row] >= 0 ? kept : fresh).push_back(wanted.class_names[row]);
  }
  const ClassNames& known = stored.description.class_names;
  const std::set<int> taken(rows.begin(), rows.end());
  for (int row = 0; row < std::ssize(known); ++row) {
    if (!taken.contains(row)) dropped.push_back(known[row]);
  }
  std::string text =
      fmt::format("the last layer of {} is fitted to this run's classes by name. Kept: {}",
                  stored.name, list_classes(kept));
  if (!fresh.empty()) text += ". New: " + list_classes(fresh);
  if (!dropped.empty()) text += ". Dropped: " + list_classes(dropped);
  return text;
}

/// Tells the user if the head is kept although only the model or only the data names its classes.
std::string report_kept_by_order(const StoredModel& stored, const ModelDescription& wanted) {
  if (!wanted.class_names.empty()) {
    return fmt::format(
        "{} does not name its classes, so its last layer is kept and they are taken to be the "
        "data's, in order",
        stored.name);
  }
  if (stored.description.class_names.empty()) return "";
  return fmt::format(
      "the data does not name its classes, so the last layer of {} is kept without its names",
      stored.name);
}

}  // namespace

ParameterSource random_weights(const TaskData& task_data, const Settings& settings) {
  const auto draw = [graph = settings.graph, seed = settings.flags.seed](std::size_t parameter,
                                                                         float* target) {
    graph.draw_initial_weights(seed, parameter, 0, graph.parameters()[parameter].count(), target);
  };
  return with_output_bias(draw, task_data, settings);
}

InitialWeights load_initial_weights(const StoredModel& stored, const TaskData& task_data,
                                    const Settings& settings) {
  const nn::Graph& graph = settings.graph;
  const ModelDescription& saved = stored.description;
  const ModelDescription& wanted = task_data.description;
  if (!task_data.task->has_replaceable_head() && saved.classes > 0)
    return {open_weights(stored.path, graph), ""};
  const bool by_name = !saved.class_names.empty() && !wanted.class_names.empty();
  if (!by_name && saved.classes == wanted.classes) {
    return {open_weights(stored.path, graph), report_kept_by_order(stored, wanted)};
  }
  std::vector<int> rows;
  if (by_name) rows = choose_rows(saved, wanted);
  if (is_identity(rows, saved.classes)) return {open_weights(stored.path, graph), ""};

  const std::vector<GrowingAxis> head = models::find_head(*stored.model, settings.options);
  const nn::Graph fresh = with_small_head(settings, head);
  const auto named_rows = std::span(rows).first(by_name ? wanted.class_names.size() : 0);
  const auto shared = std::ranges::count_if(named_rows, [](int row) { return row >= 0; });
  // A few of a user's classes may be among a published model's thousand by chance. Their trained
  // rows would drown the new ones.
  const bool is_chance =
      stored.is_published && shared < std::ssize(named_rows) && 2 * shared < saved.classes;
  if (shared > 0 && !is_chance && has_row_per_class(head, graph)) {
    return {open_weights(stored.path, fresh, head, rows, settings.flags.seed),
            report_rows(rows, stored, wanted)};
  }
  const std::string difference =
      saved.classes == 0 ? "no head"
      : saved.classes == wanted.classes
          ? "other classes than this run"
          : fmt::format("{} classes and this run has {}", saved.classes, wanted.classes);
  return {with_output_bias(open_weights(stored.path, fresh, head, {}, settings.flags.seed),
                           task_data, settings),
          fmt::format("{} has {}, so the last layer is {}", stored.name, difference,
                      saved.classes == 0 ? "a new one" : "replaced by a new one")};
}

}  // namespace roundel::train
