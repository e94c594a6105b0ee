// Stores a model's description in a safetensors file's metadata, so that the file can be used
// alone.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/formats/safetensors.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::train {

/// The keys belong to the file format, so none may be renamed.
data::Metadata to_metadata(const ModelDescription& description);

/// `path` is the file that the metadata came from. Throws InputError.
ModelDescription read_description(const data::Metadata& metadata, const std::string& path);

/// Parses the form "3x224x224". Returns nothing for any other text.
std::optional<nn::Extent> parse_extent(std::string_view text);

}  // namespace roundel::train
