// A model file: safetensors that PyTorch's load_state_dict accepts, with metadata that describes
// the model, so that the file can be used on its own.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/formats/safetensors.hpp"
#include "models/head.hpp"
#include "models/models.hpp"
#include "train/checkpoint/tensor_values.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::train {

/// The keys belong to the file format, so none may be renamed.
data::Metadata to_metadata(const ModelDescription& description);

/// `path` is the file that the metadata came from. Throws InputError.
ModelDescription read_description(const data::Metadata& metadata, const std::string& path);

/// Parses the form "3x224x224". Returns nothing for any other text.
std::optional<nn::SampleShape> parse_shape(std::string_view text);

using models::GrowingAxis;

/// Writes the whole of one parameter.
using ParameterSource = std::function<void(std::size_t parameter, float* target)>;

/// Returns the first of the graph's parameters outside `head` that the file lacks, or null.
const nn::Parameter* first_missing(const data::SafetensorsFile& file, const nn::Graph& graph,
                                   const std::vector<GrowingAxis>& head = {});

/// Counts the graph's parameters that the file has in the same shape.
std::ptrdiff_t count_same_shapes(const data::SafetensorsFile& file, const nn::Graph& graph);

/// Returns the size, from 1 to `max_size`, that the shapes of the file's tensors imply, or nothing
/// if no parameter depends on it. Throws InputError.
std::optional<int> stored_size(const data::SafetensorsFile& file, const models::Model& model,
                               const models::ModelOptions& options, models::ModelSize size,
                               int max_size);

/// Returns one parameter at a time. The file must hold every parameter of the graph, and
/// otherwise only what PyTorch's own version of the model has. A ViT's position embeddings are
/// resized to the graph's input. Throws InputError.
///
/// The parameters of `head` are initialised from `seed` instead, and need not be in the file. Class
/// i then takes the stored slice `rows[i]` of each, unless that number is negative or `rows` is
/// empty.
ParameterSource open_weights(const std::string& path, const nn::Graph& graph,
                             const std::vector<GrowingAxis>& head = {},
                             const std::vector<int>& rows = {}, std::uint64_t seed = 0);
/// These return all parameters end to end.
std::vector<float> read_all(const ParameterSource& source, const nn::Graph& graph);
inline std::vector<float> load_weights(const std::string& path, const nn::Graph& graph) {
  return read_all(open_weights(path, graph), graph);
}

/// `steps` is stored as the num_batches_tracked of each batch norm. The weights are not copied.
void save_weights(const std::string& path, const nn::Graph& graph, const TensorValues& weights,
                  std::int64_t steps = 0, const data::Metadata& metadata = {});
inline void save_weights(const std::string& path, const nn::Graph& graph,
                         std::span<const float> weights) {
  save_weights(path, graph, values_in(weights_layout(graph), weights));
}

}  // namespace roundel::train
