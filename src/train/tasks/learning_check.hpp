// Tells whether a finished run does any better than a model that ignores its input.
#pragma once

#include <string>

#include "train/metrics/reports.hpp"
#include "train/tasks/inputs.hpp"

namespace roundel::train {

/// Empty if the run has learnt something, or made no step.
std::string learning_warning(const Summary& summary, const Inputs& inputs);

}  // namespace roundel::train
