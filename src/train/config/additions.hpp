// The models and the data reader of this process's program: its own, and the built-in ones.
#pragma once

#include "roundel/train.hpp"

namespace roundel::train {

/// Before anything calls the others.
void set_additions(Additions additions);

const std::vector<models::Model>& offered_models();
const models::Model& default_model();

/// Null if the program has no reader of its own, or that leaves the path alone. Throws InputError.
std::unique_ptr<data::Dataset> open_own_data(const std::string& path, data::Split split);

}  // namespace roundel::train
