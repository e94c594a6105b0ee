#include "train/checkpoint/stored_model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "models/language/language_model.hpp"
#include "train/checkpoint/run_folder.hpp"
#include "train/config/table/additions.hpp"

namespace roundel::train {
namespace {

using data::InputError;
namespace fs = std::filesystem;

/// A finished run gives its model file, and any other run its newest checkpoint.
void choose_file(const std::string& folder, StoredModel& stored) {
  const std::string final_weights = fs::path(folder) / run_files::model;
  const bool has_final_weights = data::path_exists(final_weights);
  // A run that was extended and then stopped still holds the model file of its earlier end.
  if (!has_final_weights || !data::path_exists(fs::path(folder) / run_files::summary)) {
    const std::string below = fs::path(folder) / run_files::checkpoints;
    CheckpointFolder checkpoints(data::is_folder(below) ? below : folder,
                                 [&](const std::string& text) { stored.warnings.push_back(text); });
    if (const std::optional<CheckpointFile> newest = checkpoints.open_newest()) {
      stored.path = newest->path();
      stored.choice = fmt::format("using {}, the newest checkpoint", stored.path);
      return;
    }
  }
  if (!has_final_weights) {
    throw InputError(folder,
                     "holds neither a model.safetensors nor a checkpoint. Name a run's "
                     "folder, or a file of weights");
  }
  stored.path = final_weights;
  stored.choice = "using " + stored.path;
}

std::string offered_names() {
  std::string names;
  for (const models::Model& model : available_models()) {
    names += (names.empty() ? "" : ", ") + model.name;
  }
  return names;
}

/// Takes the largest model whose tensors the file has, since a deep ResNet has a shallow one's too.
const models::Model& recognise_model(const data::SafetensorsFile& file) {
  const models::Model* largest = nullptr;
  std::size_t max_parameters = 0;
  std::string example;
  for (const models::Model& model : available_models()) {
    try {
      const nn::Graph graph = model.build(model.usual);
      if (const nn::Parameter* missing = first_missing(file, graph)) {
        if (model.name != default_model().name) continue;
        example = fmt::format(" For {} it has no tensor \"{}\".", model.name, missing->name);
      } else if (graph.parameters().size() > max_parameters) {
        largest = &model;
        max_parameters = graph.parameters().size();
      }
    } catch (const nn::ShapeError&) {
      continue;  // A user's model need not accept the input that Model::usual has by default.
    }
  }
  if (largest != nullptr) return *largest;
  throw InputError(file.path(), fmt::format("does not have the tensor names of any of {}.{} With "
                                            "--model, the first that is missing is named",
                                            offered_names(), example));
}

/// Reads the description in the model file of the checkpoint's run, if it is of the same model.
std::optional<ModelDescription> description_beside(const std::string& checkpoint,
                                                   const ModelDescription& known) {
  std::error_code error;
  const fs::path folder = fs::canonical(checkpoint, error).parent_path();
  if (error) throw data::SystemError(checkpoint, error.message());
  if (folder.filename() != run_files::checkpoints) return std::nullopt;
  const std::string path = folder.parent_path() / run_files::model;
  try {
    ModelDescription beside = read_description(data::SafetensorsFile(path).metadata(), path);
    if (beside.name == known.name && beside.input == known.input) return beside;
  } catch (const InputError&) {
    return std::nullopt;  // The run has not finished, or its model file is damaged.
  }
  return std::nullopt;
}

/// Reopens the run's training data. Equal checksums prove that its preprocessing is unchanged.
std::optional<ModelDescription> description_from_data(RunState& run, const ModelDescription& known,
                                                      const models::Model& model) {
  Flags flags;
  flags.model = &model;
  flags.num_classes = known.classes;
  if (run.flags.contains("--data")) flags.data = run.flags["--data"];
  flags.image_size = data::to_number<int>(run.flags["--image-size"]);
  try {
    TaskData task_data = task_of(model).reopen_training_data(flags);
    if (task_data.training && task_data.training_identity == run.data["--data"])
      return std::move(task_data.description);
  } catch (const InputError&) {
    return std::nullopt;  // The data has been moved or changed.
  }
  return std::nullopt;
}

/// Checkpoints of Roundel 0.1.0 hold no description, but they do hold the run's flags and the shape
/// of its samples. The class names and the preprocessing have to be found elsewhere.
void derive_description(RunState run, const models::Model* asked, StoredModel& stored) {
  ModelDescription& description = stored.description;
  description.name = run.flags["--model"];
  description.vocabulary = run.vocabulary;
  description.classes = data::to_number<int>(run.flags["--num-classes"]).value_or(0);
  // The identity reads "60000 samples of 1x28x28 (labels ...".
  std::string_view identity = run.data["--data"];
  identity = identity.substr(0, identity.find(" ("));
  description.input = parse_shape(identity.substr(identity.rfind(' ') + 1));
  if (!description.input || description.classes < 1 || description.classes > data::max_classes) {
    throw InputError(stored.path, "its record of the run does not give the model's sizes");
  }
  const models::Model& model =
      asked != nullptr ? *asked : offered_model(description.name, stored.path);
  if (const auto type = task_of(model).fixed_sample_type()) {
    description.type = type;
    return;
  }
  std::optional<ModelDescription> found = description_beside(stored.path, description);
  if (!found) found = description_from_data(run, description, model);
  if (found) {
    description.type = found->type;
    description.style = found->style;
    description.class_names = std::move(found->class_names);
    return;
  }
  stored.warnings.push_back(fmt::format(
      "{} is a checkpoint of an earlier version, and neither its run's model.safetensors nor its "
      "training data is where it was. So its classes have no names, and the framing of images is "
      "guessed from their size",
      stored.path));
}

/// Checks that the file has the model's tensors, and reads from them the sizes that it leaves out.
void complete_sizes(const data::SafetensorsFile& file, StoredModel& stored) {
  const models::Model& model = *stored.model;
  ModelDescription& description = stored.description;
  const bool is_saved_model = description.name == model.name;
  models::ModelOptions options = model.usual;
  if (is_saved_model && description.input) options.input = *description.input;
  if (description.classes > 0) options.classes = description.classes;
  const nn::Graph graph = model.build(options);
  if (const nn::Parameter* missing = first_missing(file, graph);
      missing != nullptr && !is_saved_model && !description.name.empty()) {
    throw InputError(stored.path,
                     fmt::format("has no tensor \"{}\": it holds the model {}, not {}. Leave out "
                                 "--model",
                                 missing->name, description.name, model.name));
  } else if (missing != nullptr) {
    file.tensor(missing->name);  // This throws, and lists the tensors that the file has.
  }
  if (description.classes == 0) {
    description.classes =
        stored_size(file, model, options, &models::ModelOptions::classes, data::max_classes)
            .value_or(graph.output().channels);
  }
  if (model.usual.hidden_size > 0 && description.hidden_size == 0) {
    description.hidden_size =
        stored_size(file, model, options, &models::ModelOptions::hidden_size, max_hidden_size)
            .value_or(options.hidden_size);
  }
  if (std::ssize(description.class_names) > description.classes) {
    description.class_names.resize(description.classes);
  }
  description.name = model.name;
}

}  // namespace

const models::Model& offered_model(const std::string& name, const std::string& subject) {
  const auto found = std::ranges::find(available_models(), name, &models::Model::name);
  if (found != available_models().end()) return *found;
  throw InputError(subject, fmt::format("holds the model {}, but this program has only {}. Use the "
                                        "program that trained it",
                                        data::quoted_excerpt(name), offered_names()));
}

StoredModel open_stored_model(const std::string& path, const models::Model* asked) {
  const auto refuse_language_model = [&] {
    throw InputError(path,
                     "--init-from and roundel predict do not take a language model. Pass its "
                     "folder to train as --model, or to roundel generate");
  };
  if (asked != nullptr && asked->task == models::language_task) refuse_language_model();
  StoredModel stored;
  stored.path = path;
  if (data::is_folder(path)) choose_file(path, stored);
  const data::SafetensorsFile file(stored.path);
  stored.description = read_description(file.metadata(), stored.path);
  if (stored.description.task == models::language_task) refuse_language_model();
  stored.is_checkpoint = file.metadata().contains(record_key);
  if (stored.is_checkpoint) {
    const CheckpointFile checkpoint(stored.path);
    if (stored.choice.empty()) checkpoint.verify();  // choose_file() verifies the one it takes.
    if (stored.description.name.empty()) derive_description(checkpoint.state(), asked, stored);
  }
  const std::string& name = stored.description.name;
  stored.model = asked != nullptr ? asked
                 : name.empty()   ? &recognise_model(file)
                                  : &offered_model(name, stored.path);
  try {
    complete_sizes(file, stored);
  } catch (const nn::ShapeError& error) {
    throw InputError(stored.path, fmt::format("its input does not suit the model {}: {}",
                                              stored.model->name, error.what()));
  }
  return stored;
}

}  // namespace roundel::train
