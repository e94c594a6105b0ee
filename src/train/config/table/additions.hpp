// The models and the data reader that a user's program adds to the trainer's built-in ones.
#pragma once

#include "roundel/train.hpp"

namespace roundel::train {

/// Call this before any of the functions below.
void set_additions(Additions additions);

/// The program's own models, and then the built-in ones that it has not replaced.
const std::vector<models::Model>& available_models();
/// The program's first model, or cnn if it has none.
const models::Model& default_model();

/// Returns null if the program has no reader, or its reader declines the path. Throws InputError.
std::unique_ptr<data::Dataset> open_own_data(const std::string& path, data::Split split);

}  // namespace roundel::train
