// The data of a model that classifies: images or arrays, with labels.
#pragma once

#include "train/tasks/inputs.hpp"

namespace roundel::train {

/// These leave the identities and the description to their caller. They throw InputError.
Inputs open_labelled(const Flags& flags, const ModelDescription& stored);
Inputs open_labelled_for_training_alone(const Flags& flags);

}  // namespace roundel::train
