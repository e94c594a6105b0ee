// Loads the weights of --init-from, and fits their head (the last layer) to the run's classes.
#pragma once

#include <string>
#include <vector>

#include "train/checkpoint/stored_model.hpp"
#include "train/config/settings.hpp"

namespace roundel::train {

struct InitialWeights {
  std::vector<float> values;  ///< All parameters end to end.
  std::string head_report;    ///< Tells the user what was done with the head. May be empty.
};

/// `wanted` describes the model of this run. A class that the stored model knows by name keeps its
/// row of the head, and any other gets a fresh one. Throws InputError.
InitialWeights load_initial_weights(const StoredModel& stored, const ModelDescription& wanted,
                                    const Settings& settings, const Task& task);

}  // namespace roundel::train
