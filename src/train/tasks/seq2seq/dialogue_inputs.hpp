// The data of a model of dialogues.
#pragma once

#include "train/tasks/inputs.hpp"

namespace roundel::train {

/// Throws InputError.
Inputs open_dialogues(const Flags& flags, const ModelDescription& stored);

}  // namespace roundel::train
