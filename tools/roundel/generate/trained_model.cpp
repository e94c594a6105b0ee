#include "roundel/generate/trained_model.hpp"

#include <ostream>

#include "data/formats/strings.hpp"
#include "models/language/lora.hpp"
#include "train/checkpoint/run_folder.hpp"
#include "train/checkpoint/weights_file.hpp"

namespace roundel::tool {
namespace {

namespace fs = std::filesystem;
namespace run_files = train::run_files;

bool is_plain_file(const std::string& name) {
  return data::path_exists(name) && !data::is_folder(name);
}

/// The folder whose settings and tokenizer go with a file of weights.
std::string folder_of_weights(const std::string& file) {
  const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  return folder.filename() == run_files::checkpoints ? folder.parent_path() : folder;
}

}  // namespace

bool is_language_model(const std::string& name) {
  if (!data::path_exists(name)) {
    return models::names_language_model(name) && !data::is_folder(fs::path(name).parent_path());
  }
  if (is_plain_file(name)) {
    return train::read_description(data::SafetensorsFile(name).metadata(), name).task ==
           models::language_task;
  }
  return data::path_exists(fs::path(name) / "config.json") ||
         data::path_exists(fs::path(name) / models::adapter_config_file);
}

models::LanguageModel open_trained_model(const std::string& name, std::ostream& messages) {
  const auto tell = [&](const std::string& text) { messages << escape_controls(text) << '\n'; };
  std::string file = is_plain_file(name) ? name : "";
  const fs::path folder = file.empty() ? name : folder_of_weights(file);
  // A built-in model has no weights, so a folder of the same name is what is meant.
  models::LanguageModel model =
      models::open_language_model(data::is_folder(folder) ? fs::absolute(folder) : folder);
  if (file.empty() && data::is_folder(folder / run_files::checkpoints) &&
      !data::path_exists(folder / run_files::summary)) {
    train::CheckpointFolder checkpoints(folder / run_files::checkpoints, tell);
    if (const auto newest = checkpoints.open_newest()) {
      file = newest->path();
      tell("using " + file + ", the newest checkpoint");
    }
  } else if (!file.empty() && data::SafetensorsFile(file).metadata().contains(train::record_key)) {
    train::CheckpointFile(file).verify();
  }
  if (!file.empty() && model.adapter_folder.empty()) model.weight_files = {file};
  if (!file.empty() && !model.adapter_folder.empty()) model.adapter_file = file;
  if (file.empty() && data::path_exists(folder / run_files::metrics) &&
      !data::path_exists(folder / run_files::summary)) {
    throw data::InputError(name, "is a run that has not saved a checkpoint yet");
  }
  if (model.weight_files.empty()) {
    throw data::InputError(model.name,
                           "has no trained weights. Name a run's folder, or a published model such "
                           "as openai-community/gpt2");
  }
  return model;
}

}  // namespace roundel::tool
