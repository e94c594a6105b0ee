// What a file of weights says about its model, so that the file can be used on its own.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/safetensors.hpp"
#include "data/vision/framing.hpp"
#include "roundel/train/samples.hpp"

namespace roundel::train {

/// A field is zero or empty where it is unknown, as in a file that another program wrote.
struct ModelDescription {
  int classes = 0;        ///< The model's outputs. Those of a model of dialogues are its words.
  std::string name = {};  ///< As for --model.
  std::optional<nn::Extent> input = {};
  std::optional<nn::SampleType> type = {};
  std::optional<data::Framing::Style> style = {};
  std::vector<std::string> class_names = {};  ///< May be fewer than the classes.

  // Only a model of dialogues has these.
  int hidden_size = 0;
  std::string vocabulary = {};
};

/// The entries for a safetensors file's metadata. docs/predict.md lists them.
data::Metadata to_metadata(const ModelDescription& description);

/// `path` is the file that the metadata came from. Throws InputError.
ModelDescription read_description(const data::Metadata& metadata, const std::string& path);

/// Parses the form "3x224x224". Returns nothing for any other text.
std::optional<nn::Extent> parse_extent(std::string_view text);

/// Such as "3x64x64 photographs". The description must have an input.
std::string describe_input(const ModelDescription& description);

}  // namespace roundel::train
