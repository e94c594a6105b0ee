#include "train/checkpoint/weights_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"
#include "data/text/tokenizer.hpp"
#include "data/vision/image_set.hpp"
#include "models/language/pretrained_weights.hpp"

namespace roundel::train {
namespace {

using data::InputError;
using Style = data::Transform::Style;

constexpr const char* model_key = "roundel.model";
constexpr const char* task_key = "roundel.task";
constexpr const char* classes_key = "roundel.classes";
constexpr const char* input_key = "roundel.input";
constexpr const char* samples_key = "roundel.samples";
constexpr const char* transform_key = "roundel.framing";
constexpr const char* class_names_key = "roundel.class_names";
constexpr const char* hidden_size_key = "roundel.hidden_size";

/// This much fits in a header that can be read back, even if JSON's escapes double it.
constexpr std::size_t max_class_name_bytes = 6 << 20;

// These are the spellings in a file's metadata.
const std::map<nn::SampleType, std::string> sample_names{{nn::SampleType::pixel, "pixel"},
                                                         {nn::SampleType::float32, "float32"},
                                                         {nn::SampleType::photo, "photo"},
                                                         {nn::SampleType::token, "token"}};
const std::map<Style, std::string> style_names{{Style::photograph, "photograph"},
                                               {Style::thumbnail, "thumbnail"}};

/// Each method gives zero or nothing for a key that is absent, and refuses a malformed value.
class DescriptionReader {
 public:
  DescriptionReader(const data::Metadata& metadata, const std::string& path)
      : metadata_(metadata), path_(path) {}

  std::string_view text(const char* key) const {
    const auto found = metadata_.find(key);
    return found == metadata_.end() ? std::string_view() : found->second;
  }

  template <class Kind>
  std::optional<Kind> choice(const char* key, const std::map<Kind, std::string>& names) const {
    if (text(key).empty()) return std::nullopt;
    for (const auto& [kind, name] : names) {
      if (name == text(key)) return kind;
    }
    refuse(key);
  }

  int size(const char* key, int max_value) const {
    if (text(key).empty()) return 0;
    const int value = data::to_number<int>(text(key)).value_or(0);
    if (value < 1 || value > max_value) refuse(key);
    return value;
  }

  std::optional<nn::SampleShape> shape(const char* key) const {
    if (text(key).empty()) return std::nullopt;
    const std::optional<nn::SampleShape> value = parse_shape(text(key));
    if (!value) refuse(key);
    return data::sample_shape(path_, {1, value->channels, value->height, value->width});
  }

 private:
  [[noreturn]] void refuse(const char* key) const {
    throw InputError(path_,
                     fmt::format("its metadata has {} for {}, which this version cannot read",
                                 data::quoted_excerpt(text(key)), key));
  }

  const data::Metadata& metadata_;
  const std::string& path_;
};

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

data::Metadata to_metadata(const ModelDescription& description) {
  data::Metadata metadata;
  if (!description.name.empty()) metadata[model_key] = description.name;
  if (!description.task.empty()) metadata[task_key] = description.task;
  if (!description.identity.empty()) metadata[models::identity_key] = description.identity;
  if (description.classes > 0) metadata[classes_key] = std::to_string(description.classes);
  if (description.input) metadata[input_key] = describe(*description.input);
  if (description.type) metadata[samples_key] = sample_names.at(*description.type);
  if (description.style) metadata[transform_key] = style_names.at(*description.style);
  // A program's own data set may have names that are not UTF-8, which JSON cannot hold.
  std::string names = data::to_utf8(data::class_list_text(description.class_names));
  if (!names.empty() && names.size() <= max_class_name_bytes) {
    metadata[class_names_key] = std::move(names);
  }
  if (description.hidden_size > 0) {
    metadata[hidden_size_key] = std::to_string(description.hidden_size);
  }
  metadata.merge(data::vocabulary_metadata(description.vocabulary));
  return metadata;
}

ModelDescription read_description(const data::Metadata& metadata, const std::string& path) {
  const DescriptionReader reader(metadata, path);
  ModelDescription description{.classes = reader.size(classes_key, data::max_classes),
                               .name = std::string(reader.text(model_key)),
                               .input = reader.shape(input_key),
                               .type = reader.choice(samples_key, sample_names),
                               .style = reader.choice(transform_key, style_names),
                               .hidden_size = reader.size(hidden_size_key, max_hidden_size),
                               .vocabulary = data::vocabulary_text(metadata),
                               .task = std::string(reader.text(task_key))};
  for (std::string_view rest = reader.text(class_names_key); !rest.empty();) {
    description.class_names.emplace_back(data::take_line(rest));
  }
  return description;
}

std::optional<nn::SampleShape> parse_shape(std::string_view text) {
  std::array<int, 3> sizes{};
  for (int& size : sizes) {
    text.remove_prefix(std::from_chars(text.begin(), text.end(), size).ptr - text.begin());
    if (text.starts_with('x')) text.remove_prefix(1);
    if (size < 1) return std::nullopt;
  }
  if (!text.empty()) return std::nullopt;
  return nn::SampleShape{sizes[0], sizes[1], sizes[2]};
}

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

std::vector<float> load_weights(const std::string& path, const nn::Graph& graph,
                                const std::vector<GrowingAxis>& head, const std::vector<int>& rows,
                                std::uint64_t seed) {
  const data::SafetensorsFile file(path);
  const std::vector<data::StoredTensor> tensors = match_tensors(file, graph, head);
  std::vector<float> weights =
      head.empty() ? std::vector<float>(graph.weight_count()) : graph.initial_weights(seed);
  float* target = weights.data();
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const data::StoredTensor& tensor = tensors[index];
    const nn::Parameter& parameter = graph.parameters()[index];
    if (const GrowingAxis* in_head = axis_in(head, index); in_head == nullptr) {
      read_finite(file, tensor, 0, {target, tensor.count});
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
