#include "train/checkpoint/weights_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "data/vision/image.hpp"
#include "train/checkpoint/tensor_names.hpp"

namespace roundel::train {
namespace {

using data::InputError;

constexpr std::string_view variance_suffix = ".running_var";
constexpr std::string_view counter_suffix = ".num_batches_tracked";

data::StoredTensor find_stored(const data::SafetensorsFile& file, const TensorNames& names,
                               const nn::Parameter& parameter) {
  data::StoredTensor tensor = file.tensor(names.of(parameter));
  // timm's VGG keeps its first two dense layers as convolutions.
  if (tensor.name.find("pre_logits.") != std::string::npos && tensor.count == parameter.count()) {
    tensor.shape = parameter.shape;
  }
  return tensor;
}

/// Returns the side of the grid of patches if this is a ViT's table of positions, and otherwise 0.
/// The table begins with the class token's row.
int grid_side(const std::string& name, const std::vector<std::int64_t>& shape) {
  const bool is_table = name.ends_with("pos_embed") || name.ends_with(".position_embeddings");
  if (!is_table || shape.size() != 3 || shape[0] != 1 || shape[1] < 2) return 0;
  const auto side = static_cast<int>(std::lround(std::sqrt(shape[1] - 1)));
  return std::int64_t{side} * side == shape[1] - 1 ? side : 0;
}

bool can_resize_positions(const data::StoredTensor& tensor, const nn::Graph& graph,
                          const nn::Parameter& parameter) {
  return grid_side(tensor.name, tensor.shape) > 0 &&
         grid_side(parameter.name, parameter.shape) > 0 && tensor.shape[2] == parameter.shape[2] &&
         graph.input().height == graph.input().width;
}

void read_resized_positions(const data::SafetensorsFile& file, const data::StoredTensor& tensor,
                            const nn::Parameter& parameter, float* target) {
  std::vector<float> values(tensor.count);
  read_finite(file, tensor, 0, values);
  const int from = grid_side(tensor.name, tensor.shape);
  const int to = grid_side(parameter.name, parameter.shape);
  const std::int64_t features = parameter.shape[2];
  std::ranges::copy(data::resize_grid(std::span(values).subspan(features), {from, from}, {to, to}),
                    std::copy_n(values.begin(), features, target));
}

[[noreturn]] void refuse_shape(const data::SafetensorsFile& file, const data::StoredTensor& tensor,
                               const nn::Graph& graph, const nn::Parameter& parameter) {
  throw InputError(
      file.path(),
      fmt::format("{} has the shape {}, but for samples of {} and {} classes the model needs {}",
                  tensor.name, data::describe(tensor.shape), describe(graph.input()),
                  graph.output().channels, data::describe(parameter.shape)));
}

/// Finds each parameter's stored tensor. Outside `head`, the two must have the same shape. A head
/// that is replaced may be missing, or be any layers under its name.
std::vector<data::StoredTensor> match_tensors(const data::SafetensorsFile& file,
                                              const nn::Graph& graph,
                                              const std::vector<GrowingAxis>& head,
                                              bool replaces_head) {
  const TensorNames names(file, graph);
  std::map<std::string, data::StoredTensor> unused = file.tensors();
  std::vector<data::StoredTensor> tensors;
  for (const nn::Parameter& parameter : graph.parameters()) {
    const bool in_head = axis_in(head, tensors.size()) != nullptr;
    if (in_head && replaces_head) {
      const std::string name = names.of(parameter);
      const std::size_t dot = name.rfind('.');
      const std::string layer = dot == std::string::npos ? name : name.substr(0, dot + 1);
      std::erase_if(unused, [&](const auto& entry) { return entry.first.starts_with(layer); });
      tensors.emplace_back();
      continue;
    }
    const data::StoredTensor& tensor = tensors.emplace_back(find_stored(file, names, parameter));
    unused.erase(tensor.name);
    if (!in_head && tensor.shape != parameter.shape &&
        !can_resize_positions(tensor, graph, parameter))
      refuse_shape(file, tensor, graph, parameter);
  }
  std::erase_if(unused, [&](const auto& entry) { return names.is_harmless_extra(entry.first); });
  if (!unused.empty()) {
    throw InputError(file.path(),
                     fmt::format("holds {:.100}, which the model does not have; check --model",
                                 unused.begin()->first));
  }
  return tensors;
}

/// Copies the stored slices `rows` along `axis` to slices 0, 1 and so on of `target`.
void read_rows(const data::SafetensorsFile& file, const data::StoredTensor& tensor,
               std::size_t axis, const std::vector<int>& rows, float* target) {
  std::vector<float> values(tensor.count);
  read_finite(file, tensor, 0, values);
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

const nn::Parameter* first_missing(const data::SafetensorsFile& file, const nn::Graph& graph,
                                   const std::vector<GrowingAxis>& head) {
  const TensorNames names(file, graph);
  for (std::size_t index = 0; index < graph.parameters().size(); ++index) {
    const nn::Parameter& parameter = graph.parameters()[index];
    if (axis_in(head, index) == nullptr && !file.tensors().contains(names.of(parameter)))
      return &parameter;
  }
  return nullptr;
}

std::ptrdiff_t count_same_shapes(const data::SafetensorsFile& file, const nn::Graph& graph) {
  const TensorNames names(file, graph);
  return std::ranges::count_if(graph.parameters(), [&](const nn::Parameter& parameter) {
    const auto found = file.tensors().find(names.of(parameter));
    return found != file.tensors().end() && found->second.shape == parameter.shape;
  });
}

std::optional<int> stored_size(const data::SafetensorsFile& file, const models::Model& model,
                               const models::ModelOptions& options, models::ModelSize size,
                               int max_size) {
  const std::vector<GrowingAxis> axes = growing_axes(model, options, size);
  if (axes.empty()) return std::nullopt;
  const GrowingAxis& last = axes.back();
  const nn::Graph graph = model.build(options);
  const nn::Parameter& parameter = graph.parameters()[last.parameter];
  const data::StoredTensor tensor = find_stored(file, TensorNames(file, graph), parameter);
  if (tensor.shape.size() != parameter.shape.size()) refuse_shape(file, tensor, graph, parameter);
  const std::int64_t growth = tensor.shape[last.axis] - parameter.shape[last.axis];
  const std::int64_t steps = std::min<std::int64_t>(growth / last.step, max_size);
  return static_cast<int>(std::clamp<std::int64_t>(options.*size + steps, 1, max_size));
}

ParameterSource open_weights(const std::string& path, const nn::Graph& graph,
                             const std::vector<GrowingAxis>& head, const std::vector<int>& rows,
                             std::uint64_t seed) {
  const auto opened = std::make_shared<const data::SafetensorsFile>(path);
  return [=, tensors = match_tensors(*opened, graph, head, rows.empty())](std::size_t index,
                                                                          float* target) {
    const data::SafetensorsFile& file = *opened;
    const data::StoredTensor& tensor = tensors[index];
    const nn::Parameter& parameter = graph.parameters()[index];
    const GrowingAxis* in_head = axis_in(head, index);
    if (in_head == nullptr && tensor.shape == parameter.shape)
      return read_finite(file, tensor, 0, {target, tensor.count});
    if (in_head == nullptr) return read_resized_positions(file, tensor, parameter, target);
    graph.draw_initial_weights(seed, index, 0, parameter.count(), target);
    if (rows.empty()) return;
    std::vector<std::int64_t> fitted = tensor.shape;
    const bool has_rows =
        in_head->axis < fitted.size() && fitted[in_head->axis] > std::ranges::max(rows);
    if (has_rows) fitted[in_head->axis] = std::ssize(rows);
    if (!has_rows || fitted != parameter.shape) refuse_shape(file, tensor, graph, parameter);
    read_rows(file, tensor, in_head->axis, rows, target);
  };
}

std::vector<float> read_all(const ParameterSource& source, const nn::Graph& graph) {
  std::vector<float> weights(graph.weight_count());
  float* target = weights.data();
  for (std::size_t index = 0; index < graph.parameters().size(); ++index) {
    source(index, target);
    target += graph.parameters()[index].count();
  }
  return weights;
}

void save_weights(const std::string& path, const nn::Graph& graph, const TensorValues& weights,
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
  const TensorLayout layout = weights_layout(graph);
  tensors.insert(tensors.end(), layout.begin(), layout.end());
  const auto values = [&](const data::ByteSink& sink) {
    sink(counters);
    give_bytes(weights, layout.size(), sink);
  };
  data::write_safetensors(path, tensors, values, metadata);
}

}  // namespace roundel::train
