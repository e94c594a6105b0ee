// The one loader of saved models, which --init-from, `roundel predict` and `roundel chat` share.
#pragma once

#include <string>
#include <vector>

#include "train/checkpoint/weights_file.hpp"
#include "train/config/settings.hpp"
#include "train/tasks/task.hpp"

namespace roundel::train {

struct StoredModel {
  std::string path;  ///< The file of weights. load_weights() reads it.
  const models::Model* model = nullptr;
  /// The description always has the name, the classes and any hidden size. If the file does not
  /// state them, they are inferred from its tensors.
  ModelDescription description;
  bool is_checkpoint = false;
  /// If a folder was given, this sentence says which of its files was taken.
  std::string choice;
  std::vector<std::string> warnings;
};

/// Opens a model file, a checkpoint, a state dict from PyTorch, or a run's folder. A finished run
/// gives its model.safetensors, and any other its newest checkpoint. `asked` is the model that a
/// flag names, or null. Throws InputError.
StoredModel open_stored_model(const std::string& path, const models::Model* asked);

/// Throws InputError about `subject` if this program has no model of that name.
const models::Model& offered_model(const std::string& name, const std::string& subject);

struct InitialWeights {
  std::vector<float> values;  ///< All parameters end to end.
  std::string head_report;    ///< Tells the user what was done with the head. May be empty.
};

/// `wanted` describes the model of this run. A class that the stored model knows by name keeps its
/// row of the head, and any other gets a fresh one. Throws InputError.
InitialWeights load_initial_weights(const StoredModel& stored, const ModelDescription& wanted,
                                    const Settings& settings, const Task& task);

}  // namespace roundel::train
