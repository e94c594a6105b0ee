#include "train/checkpoint/weights_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

using data::InputError;

constexpr std::string_view variance_suffix = ".running_var";
constexpr std::string_view counter_suffix = ".num_batches_tracked";

/// timm's VGG has other names for its dense layers.
std::string stored_name(const data::SafetensorsFile& file, const nn::Parameter& parameter) {
  constexpr std::array<std::pair<std::string_view, const char*>, 3> timm_names{
      {{"classifier.0.", "pre_logits.fc1."},
       {"classifier.3.", "pre_logits.fc2."},
       {"classifier.6.", "head.fc."}}};
  for (const auto& [ours, theirs] : timm_names) {
    if (!parameter.name.starts_with(ours)) continue;
    std::string name = theirs + parameter.name.substr(ours.size());
    if (file.tensors().contains(name)) return name;
  }
  return parameter.name;
}

data::StoredTensor find_stored(const data::SafetensorsFile& file, const nn::Parameter& parameter) {
  data::StoredTensor tensor = file.tensor(stored_name(file, parameter));
  // timm's VGG keeps its first two dense layers as convolutions.
  if (tensor.name != parameter.name && tensor.shape.size() == 4 &&
      tensor.count == parameter.count()) {
    tensor.shape = parameter.shape;
  }
  return tensor;
}

/// Loading ignores batch norm counters, Inception's auxiliary head and a checkpoint's other state.
bool is_harmless_extra(const std::string& name) {
  return name.ends_with(counter_suffix) || name.starts_with("AuxLogits.") ||
         name.starts_with("optimizer/") || name.starts_with("ranks/");
}

[[noreturn]] void refuse_shape(const data::SafetensorsFile& file, const data::StoredTensor& tensor,
                               const nn::Graph& graph, const nn::Parameter& parameter) {
  throw InputError(
      file.path(),
      fmt::format("{} has the shape {}, but for samples of {} and {} classes the model needs {}",
                  tensor.name, data::describe(tensor.shape), describe(graph.input()),
                  graph.output().channels, data::describe(parameter.shape)));
}

const GrowingAxis* axis_in(const std::vector<GrowingAxis>& head, std::size_t parameter) {
  const auto found = std::ranges::find(head, parameter, &GrowingAxis::parameter);
  return found == head.end() ? nullptr : &*found;
}

/// Finds each parameter's stored tensor. Outside `head`, the two must have the same shape.
std::vector<data::StoredTensor> match_tensors(const data::SafetensorsFile& file,
                                              const nn::Graph& graph,
                                              const std::vector<GrowingAxis>& head) {
  std::map<std::string, data::StoredTensor> unused = file.tensors();
  std::vector<data::StoredTensor> tensors;
  for (const nn::Parameter& parameter : graph.parameters()) {
    const bool in_head = axis_in(head, tensors.size()) != nullptr;
    const data::StoredTensor& tensor = tensors.emplace_back(find_stored(file, parameter));
    unused.erase(tensor.name);
    if (!in_head && tensor.shape != parameter.shape) refuse_shape(file, tensor, graph, parameter);
  }
  std::erase_if(unused, [](const auto& entry) { return is_harmless_extra(entry.first); });
  if (!unused.empty()) {
    throw InputError(file.path(),
                     fmt::format("holds {:.100}, which the model does not have; check --model",
                                 unused.begin()->first));
  }
  return tensors;
}

void read_finite(const data::SafetensorsFile& file, const data::StoredTensor& tensor,
                 float* target) {
  file.read_floats(tensor, 0, tensor.count, target);
  if (!std::all_of(target, target + tensor.count, [](float x) { return std::isfinite(x); })) {
    throw InputError(file.path(), tensor.name + " holds NaN or infinite values");
  }
}

/// Copies the stored slices `rows` along `axis` to slices 0, 1 and so on of `target`.
void read_rows(const data::SafetensorsFile& file, const data::StoredTensor& tensor,
               std::size_t axis, const std::vector<int>& rows, float* target) {
  std::vector<float> values(tensor.count);
  read_finite(file, tensor, values.data());
  std::int64_t slice = 1;
  for (std::size_t inner = axis + 1; inner < tensor.shape.size(); ++inner) {
    slice *= tensor.shape[inner];
  }
  for (auto block = values.begin(); block != values.end(); block += tensor.shape[axis] * slice) {
    for (const int row : rows) {
      if (row >= 0) std::copy_n(block + row * slice, slice, target);
      target += slice;
    }
  }
}

}  // namespace

const nn::Parameter* first_missing(const data::SafetensorsFile& file, const nn::Graph& graph) {
  for (const nn::Parameter& parameter : graph.parameters()) {
    if (!file.tensors().contains(stored_name(file, parameter))) return &parameter;
  }
  return nullptr;
}

std::vector<GrowingAxis> growing_axes(const models::Model& model, models::ModelOptions options,
                                      ModelSize size) {
  const std::vector<nn::Parameter> before = model.build(options).parameters();
  ++(options.*size);
  std::vector<nn::Parameter> after;
  try {
    after = model.build(options).parameters();
  } catch (const nn::ShapeError&) {
    return {};  // The model exists at only one size.
  }
  std::vector<GrowingAxis> axes;
  for (std::size_t parameter = 0; parameter < before.size(); ++parameter) {
    const std::vector<std::int64_t>& shape = before[parameter].shape;
    const auto grown = std::ranges::find(after, before[parameter].name, &nn::Parameter::name);
    if (grown == after.end() || grown->shape.size() != shape.size()) continue;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t step = grown->shape[axis] - shape[axis];
      if (step > 0) axes.push_back({parameter, axis, step});
    }
  }
  return axes;
}

std::optional<int> stored_size(const data::SafetensorsFile& file, const models::Model& model,
                               const models::ModelOptions& options, ModelSize size, int max_size) {
  const std::vector<GrowingAxis> axes = growing_axes(model, options, size);
  if (axes.empty()) return std::nullopt;
  const GrowingAxis& last = axes.back();
  const nn::Graph graph = model.build(options);
  const nn::Parameter& parameter = graph.parameters()[last.parameter];
  const data::StoredTensor tensor = find_stored(file, parameter);
  if (tensor.shape.size() != parameter.shape.size()) refuse_shape(file, tensor, graph, parameter);
  const std::int64_t growth = tensor.shape[last.axis] - parameter.shape[last.axis];
  const std::int64_t steps = std::min<std::int64_t>(growth / last.step, max_size);
  return static_cast<int>(std::clamp<std::int64_t>(options.*size + steps, 1, max_size));
}

std::vector<float> load_weights(const std::string& path, const nn::Graph& graph) {
  return load_weights_with_new_head(path, graph, {}, {}, 0);
}

std::vector<float> load_weights_with_new_head(const std::string& path, const nn::Graph& graph,
                                              const std::vector<GrowingAxis>& head,
                                              const std::vector<int>& rows, std::uint64_t seed) {
  const data::SafetensorsFile file(path);
  const std::vector<data::StoredTensor> tensors = match_tensors(file, graph, head);
  std::vector<float> weights =
      head.empty() ? std::vector<float>(graph.weight_count()) : graph.initial_weights(seed);
  float* target = weights.data();
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const data::StoredTensor& tensor = tensors[index];
    const nn::Parameter& parameter = graph.parameters()[index];
    if (const GrowingAxis* in_head = axis_in(head, index); in_head == nullptr) {
      read_finite(file, tensor, target);
    } else if (!rows.empty()) {
      std::vector<std::int64_t> fitted = tensor.shape;
      const bool has_rows =
          in_head->axis < fitted.size() && fitted[in_head->axis] > std::ranges::max(rows);
      if (has_rows) fitted[in_head->axis] = std::ssize(rows);
      if (!has_rows || fitted != parameter.shape) refuse_shape(file, tensor, graph, parameter);
      read_rows(file, tensor, in_head->axis, rows, target);
    }
    target += parameter.count();
  }
  return weights;
}

void save_weights(const std::string& path, const nn::Graph& graph, std::span<const float> weights,
                  std::int64_t steps, const data::Metadata& metadata) {
  // The 8-byte counters come first, so that they are aligned whatever the number of weights.
  std::vector<data::TensorToStore> tensors;
  std::string counters;
  for (const nn::Parameter& parameter : graph.parameters()) {
    if (!parameter.name.ends_with(variance_suffix)) continue;
    std::string name = parameter.name.substr(0, parameter.name.size() - variance_suffix.size());
    tensors.push_back({name.append(counter_suffix), "I64", {}});
    counters.append(reinterpret_cast<const char*>(&steps), sizeof steps);
  }
  for (const nn::Parameter& parameter : graph.parameters()) {
    tensors.push_back({parameter.name, "F32", parameter.shape});
  }
  const std::array<std::string_view, 2> pieces{
      counters, {reinterpret_cast<const char*>(weights.data()), weights.size_bytes()}};
  data::write_safetensors(path, tensors, pieces, metadata);
}

}  // namespace roundel::train
