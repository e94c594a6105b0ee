// Loads the weights of --init-from, and fits their head (the last layer) to the run's classes.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <span>

#include "train/checkpoint/stored_model.hpp"
#include "train/tasks/class_matching.hpp"

namespace roundel::train {
namespace {

/// The head is every parameter that grows with the classes, or else the model's last layer.
std::vector<GrowingAxis> find_head(const models::Model& model, const ModelDescription& wanted,
                                   const Settings& settings) {
  const nn::Graph& graph = settings.graph;
  std::vector<GrowingAxis> head = growing_axes(
      model,
      {graph.input(), wanted.classes, settings.flags.dropout.value_or(0), wanted.hidden_size},
      &models::ModelOptions::classes);
  if (!head.empty()) return head;
  const auto last = std::find_if(graph.nodes().rbegin(), graph.nodes().rend(),
                                 [](const nn::Node& node) { return node.parameter_count > 0; });
  const std::size_t end = graph.parameters().size();
  for (std::size_t parameter = end - last->parameter_count; parameter < end; ++parameter) {
    head.push_back({parameter, 0, 1});
  }
  return head;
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
  return std::ssize(rows) == stored_classes &&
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
                  stored.path, list_classes(kept));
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
        stored.path);
  }
  if (stored.description.class_names.empty()) return "";
  return fmt::format(
      "the data does not name its classes, so the last layer of {} is kept without its names",
      stored.path);
}

}  // namespace

InitialWeights load_initial_weights(const StoredModel& stored, const ModelDescription& wanted,
                                    const Settings& settings, const Task& task) {
  const nn::Graph& graph = settings.graph;
  const ModelDescription& saved = stored.description;
  if (!task.has_replaceable_head()) return {load_weights(stored.path, graph), ""};
  const bool by_name = !saved.class_names.empty() && !wanted.class_names.empty();
  if (!by_name && saved.classes == wanted.classes) {
    return {load_weights(stored.path, graph), report_kept_by_order(stored, wanted)};
  }
  std::vector<int> rows;
  if (by_name) rows = choose_rows(saved, wanted);
  if (is_identity(rows, saved.classes)) return {load_weights(stored.path, graph), ""};

  const std::vector<GrowingAxis> head = find_head(*stored.model, wanted, settings);
  const auto named_rows = std::span(rows).first(by_name ? wanted.class_names.size() : 0);
  const bool shares_classes = std::ranges::any_of(named_rows, [](int row) { return row >= 0; });
  if (shares_classes && has_row_per_class(head, graph)) {
    return {load_weights(stored.path, graph, head, rows, settings.flags.seed),
            report_rows(rows, stored, wanted)};
  }
  const std::string difference =
      saved.classes == wanted.classes
          ? "other classes than this run"
          : fmt::format("{} classes and this run has {}", saved.classes, wanted.classes);
  return {load_weights(stored.path, graph, head, {}, settings.flags.seed),
          fmt::format("{} has {}, so the last layer is replaced by a new one", stored.path,
                      difference)};
}

}  // namespace roundel::train
