// What a file of weights says about its model, so that the file can be used on its own.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/safetensors.hpp"
#include "data/vision/framing.hpp"
#include "roundel/train/samples.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::train {

/// The entries for a safetensors file's metadata. docs/predict.md lists them.
data::Metadata to_metadata(const ModelDescription& description);

/// `path` is the file that the metadata came from. Throws InputError.
ModelDescription read_description(const data::Metadata& metadata, const std::string& path);

/// Parses the form "3x224x224". Returns nothing for any other text.
std::optional<nn::Extent> parse_extent(std::string_view text);

}  // namespace roundel::train
