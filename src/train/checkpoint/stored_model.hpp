// The one loader of saved models, which --init-from, `roundel predict` and `roundel chat` share.
#pragma once

#include <string>
#include <vector>

#include "models/hub/image_folder.hpp"
#include "train/checkpoint/weights_file.hpp"
#include "train/config/settings.hpp"
#include "train/tasks/task.hpp"

namespace roundel::train {

struct StoredModel {
  std::string path;  ///< The file of weights. load_weights() reads it.
  std::string name;  ///< What messages call it: that path, or a published model's name.
  const models::Model* model = nullptr;
  /// The description always has the name, the classes and any hidden size. If the file does not
  /// state them, they are inferred from its tensors. A backbone without a head has 0 classes.
  ModelDescription description;
  bool is_checkpoint = false;
  bool is_published = false;  ///< timm or Transformers has saved it, and not a run.
  /// If a folder was given, this sentence says which of its files was taken.
  std::string choice;
  std::vector<std::string> adaptations;  ///< These lines say how its tensors' names were read.
  std::vector<std::string> warnings;
  /// This is set for a folder of timm or Transformers, and for a run that began from one.
  std::optional<models::ImageModelFolder> folder;
};

/// Opens a model file, a checkpoint, a state dict from PyTorch, a run's folder, or the folder or
/// ORG/NAME of a pretrained image model. A finished run
/// gives its model.safetensors, and any other its newest checkpoint. `asked` is the model that a
/// flag names, or null. Throws InputError.
StoredModel open_stored_model(const std::string& path, const models::Model* asked);

/// Throws InputError about `subject` if this program has no model of that name.
const models::Model& offered_model(const std::string& name, const std::string& subject);

struct InitialWeights {
  ParameterSource values;
  std::string head_report;  ///< Tells the user what was done with the head. May be empty.
};

/// A class that the stored model knows by name keeps its
/// row of the head, and any other gets a fresh one. Throws InputError.
InitialWeights load_initial_weights(const StoredModel& stored, const TaskData& task_data,
                                    const Settings& settings);
/// The weights of a run that starts from none.
ParameterSource random_weights(const TaskData& task_data, const Settings& settings);

}  // namespace roundel::train
