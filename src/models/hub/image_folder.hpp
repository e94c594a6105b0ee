// Reads the folder of an image model that timm or Transformers has saved, and writes its settings
// again for the model that is fine-tuned from it. Failures are InputErrors.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/vision/preprocessing.hpp"
#include "nn/maths/dense_losses.hpp"
#include "roundel/train/model.hpp"

namespace roundel::models {

struct ImageModelFolder {
  std::string path;
  std::string architecture;  ///< find_architecture() takes this name.
  nn::SampleShape input;
  data::Preprocessing preprocessing;
  std::vector<std::string> class_names = {};
  std::optional<nn::Loss> loss = {};  ///< It is empty for cross-entropy.
  std::vector<std::string> warnings = {};
};

/// Returns nothing if the folder has no config.json, or that is not an image model's.
std::optional<ImageModelFolder> open_image_model_folder(const std::string& folder);

/// What --model needs of a folder or an ORG/NAME that holds an image model, or else null. The model
/// has a recipe for fine-tuning, and lasts as long as the program.
const Model* pretrained_image_model(const std::string& name);

/// What a fine-tuned model has of its own.
struct FineTuned {
  nn::SampleShape input;
  int classes;
  std::vector<std::string> class_names;
  nn::Loss loss;
};

/// Returns the files, by name, with which the folder's library opens a fine-tuned model's folder.
std::map<std::string, std::string> fine_tuned_files(const ImageModelFolder& folder,
                                                    const FineTuned& model);

}  // namespace roundel::models
