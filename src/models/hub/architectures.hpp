// The image models of timm and Transformers that Roundel can build, by name.
//
// A name says all that building the model needs, so a saved model opens without the folder that it
// came from. It is timm's name, or "transformers-resnet" or "transformers-vit", followed by each
// setting of config.json that differs from the default, as in "transformers-vit:hidden_size=192".
#pragma once

#include <string>

#include "data/vision/preprocessing.hpp"
#include "models/language/json_settings.hpp"
#include "roundel/train/model.hpp"

namespace roundel::models {

/// Returns the name for a config.json. Throws InputError for a model that cannot be built.
std::string architecture_of(const JsonSettings& config);

/// Returns the built-in model or the architecture of that name, which lasts as long as the program,
/// or null. Throws InputError for a setting that is wrong.
const Model* find_architecture(const std::string& name);

/// What a model's own library does to images, for weights that do not say.
data::Preprocessing usual_preprocessing(const Model& model);

}  // namespace roundel::models
