// The classification task: images or arrays with one label each, scored by accuracy.
#include "train/tasks/task.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "data/vision/dataset_formats.hpp"
#include "roundel/train/input_error.hpp"
#include "train/tasks/class_matching.hpp"

namespace roundel::train {
namespace {

using data::InputError;
using data::Split;

/// Gives another data set's samples, with other class numbers or another normalisation.
class AdaptedDataset final : public data::Dataset {
 public:
  AdaptedDataset(std::unique_ptr<Dataset> inner, nn::SampleType type,
                 std::vector<std::int32_t> labels, ClassNames names)
      : Dataset({inner->source(), inner->label_source(), inner->extent(), type, std::move(labels),
                 std::move(names)}),
        inner_(std::move(inner)) {}

  void read(std::int64_t index, std::byte* target) const override { inner_->read(index, target); }
  void read_augmented(std::int64_t index, std::uint64_t key, std::byte* target) const override {
    inner_->read_augmented(index, key, target);
  }
  bool is_costly_to_read() const override { return inner_->is_costly_to_read(); }

 private:
  std::unique_ptr<Dataset> inner_;
};

bool model_takes(const models::Model& model, data::ImageSize size) {
  models::ModelOptions options = model.usual;
  options.input = {3, size.height, size.width};
  try {
    model.build(options);
    return true;
  } catch (const nn::ShapeError&) {
    return false;
  }
}

bool holds_bytes(std::optional<nn::SampleType> type) {
  return type == nn::SampleType::pixel || type == nn::SampleType::photo;
}

class LabelledOpener {
 public:
  LabelledOpener(const Flags& flags, const ModelDescription& stored)
      : flags_(flags), stored_(stored), evaluates_(only_evaluates(flags)) {
    if (!evaluates_) return;
    known_names_ = stored.class_names;
    names_owner_ = flags.init_from.value_or("");
  }

  TaskData open_both() && {
    // An evaluation needs no training data, so its validation data may stand in for that.
    const bool stands_in = evaluates_ && !flags_.data && flags_.val_data;
    const std::string path = stands_in ? *flags_.val_data : flags_.data.value_or(default_data);
    const Split split = stands_in ? Split::validation : Split::training;
    std::unique_ptr<data::Dataset> own = path == synthetic ? nullptr : open_own_data(path, split);
    task_data_.is_own = own != nullptr;
    adopt_training(own ? adapt(std::move(own)) : open_training(path, split));
    check_training();
    open_validation(path);
    return std::move(task_data_);
  }

  TaskData open_training_alone() && {
    adopt_training(open_training(flags_.data.value_or(default_data), Split::training));
    identify(flags_, task_data_);
    return std::move(task_data_);
  }

 private:
  bool resumes() const { return stored_.classes > 0 && !flags_.init_from; }

  /// Only the checkpoints of Roundel 0.1.0 do not name their model in a description.
  data::ReadOptions read_options() const {
    return {flags_.encoding, resumes() && stored_.name.empty()};
  }

  std::unique_ptr<data::Dataset> open_training(const std::string& path, Split split) {
    if (path == synthetic) {
      nn::SampleShape shape = stored_.input.value_or(flags_.model->usual.input);
      if (flags_.image_size) shape.height = shape.width = *flags_.image_size;
      const int classes = flags_.num_classes.value_or(
          stored_.classes > 1 ? stored_.classes : flags_.model->usual.classes);
      task_data_.classes = classes;
      return adapt(data::make_synthetic(shape, classes, Split::training));
    }
    if (!flags_.data && path == default_data && !data::path_exists(path)) {
      throw InputError(path,
                       "Fashion-MNIST is not there. Install the package dataset-fashion-mnist, or "
                       "pass --data PATH or --data synthetic");
    }
    const data::Location location = data::locate(path, split);
    if (!location.holds_images()) return adapt(data::open_arrays(location));
    std::unique_ptr<data::ImageSet> images = data::open_images(location, read_options());
    const data::Transform transform = choose_transform(*images);
    task_data_.transform = transform;
    return apply_transform(std::move(images), transform);
  }

  void adopt_training(std::unique_ptr<data::Dataset> training) {
    task_data_.training = std::move(training);
    if (task_data_.classes == 0) task_data_.classes = count_classes();
    if (!known_names_.empty()) return;
    known_names_ = task_data_.training->class_names();
    names_owner_ = task_data_.training->source();
  }

  void check_training() const {
    const data::Dataset& training = *task_data_.training;
    check_labels(training);
    const nn::SampleShape shape = training.extent();
    if (flags_.image_size && (shape.height != *flags_.image_size || shape.width != shape.height)) {
      throw InputError("--image-size",
                       fmt::format("is {}, but the samples of {} are {} and are not resized",
                                   *flags_.image_size, training.source(), describe(shape)));
    }
    const auto [lowest, highest] = std::ranges::minmax(training.labels());
    if (lowest < highest || flags_.steps == 0 || flags_.num_classes || resumes() ||
        training.type() == nn::SampleType::token) {
      return;
    }
    const ClassNames& names = training.class_names();
    throw InputError(
        training.label_source(),
        lowest < std::ssize(names)
            ? fmt::format("has only one class, {}, so there is nothing to learn. If the class "
                          "folders are inside that one, name it instead",
                          data::quoted_excerpt(names[lowest]))
            : fmt::format("has only one class, since every label is {}, so there is nothing to "
                          "learn",
                          lowest));
  }

  void open_validation(const std::string& training_path) {
    const nn::SampleShape shape = task_data_.training->extent();
    const std::string path = flags_.val_data.value_or(training_path);
    if (path == synthetic) {
      task_data_.validation =
          adapt(data::make_synthetic(shape, task_data_.classes, Split::validation));
    } else if (auto own = open_own_data(path, Split::validation)) {
      task_data_.validation = adapt(std::move(own));
    } else if (flags_.val_data || (!task_data_.is_own && data::has_validation_split(path))) {
      task_data_.validation = open_built_in_validation(path);
    } else {
      return;
    }
    if (task_data_.validation->extent() != shape) {
      throw InputError(task_data_.validation->source(),
                       fmt::format("its samples are {}, but those of {} are {}",
                                   describe(task_data_.validation->extent()),
                                   task_data_.training->source(), describe(shape)));
    }
    check_labels(*task_data_.validation);
  }

  /// Validation images get the size and the transform of the training images.
  std::unique_ptr<data::Dataset> open_built_in_validation(const std::string& path) {
    const data::Location location = data::locate(path, Split::validation);
    if (!location.holds_images()) return adapt(data::open_arrays(location));
    std::unique_ptr<data::ImageSet> images = data::open_images(location, read_options());
    const nn::SampleShape shape = task_data_.training->extent();
    data::Transform own = data::suggest_transform(*images, shape.height);
    own.size = {shape.height, shape.width};
    own.style = stored_style().value_or(own.style);
    return apply_transform(std::move(images), task_data_.transform.value_or(own));
  }

  /// A model that was trained on arrays also records a style. That applies only when images are
  /// scored, and not when the model is trained on them.
  std::optional<data::Transform::Style> stored_style() const {
    return evaluates_ || stored_.type == nn::SampleType::photo ? stored_.style : std::nullopt;
  }

  data::Transform choose_transform(data::ImageSet& images) const {
    const int default_side = flags_.model->usual.input.height;
    data::Transform transform = data::suggest_transform(images, default_side);
    transform.style = stored_style().value_or(transform.style);
    if (flags_.image_size) {
      transform.size = {*flags_.image_size, *flags_.image_size};
    } else if (stored_.input && stored_.input->channels == 3) {
      transform.size = {stored_.input->height, stored_.input->width};
    } else if (!model_takes(*flags_.model, transform.size) &&
               model_takes(*flags_.model, {default_side, default_side})) {
      images.catalogue.notes.push_back(fmt::format(
          "{}: images of {}x{} are too small for {}, so they are enlarged to {}; see --image-size",
          images.catalogue.source, transform.size.width, transform.size.height, flags_.model->name,
          default_side));
      transform.size = {default_side, default_side};
    }
    return transform;
  }

  std::unique_ptr<data::Dataset> apply_transform(std::unique_ptr<data::ImageSet> images,
                                                 const data::Transform& transform) {
    data::Catalogue& catalogue = images->catalogue;
    number_classes(catalogue.source, catalogue.labels, catalogue.class_names);
    task_data_.notes.insert(task_data_.notes.end(), catalogue.notes.begin(), catalogue.notes.end());
    return adapt(data::with_transform(std::move(images), transform));
  }

  /// Gives a data set the model's class numbers and, in an evaluation, the model's normalisation.
  std::unique_ptr<data::Dataset> adapt(std::unique_ptr<data::Dataset> dataset) const {
    std::vector<std::int32_t> labels = dataset->labels();
    ClassNames names = dataset->class_names();
    number_classes(dataset->source(), labels, names);
    nn::SampleType type = dataset->type();
    if (evaluates_ && holds_bytes(type) && holds_bytes(stored_.type) &&
        dataset->extent().channels == 3) {
      type = stored_.type.value_or(type);
    }
    if (type == dataset->type() && names == dataset->class_names()) return dataset;
    return std::make_unique<AdaptedDataset>(std::move(dataset), type, std::move(labels),
                                            std::move(names));
  }

  void number_classes(const std::string& source, std::vector<std::int32_t>& labels,
                      ClassNames& names) const {
    if (names.empty() || names == known_names_) return;
    if (!known_names_.empty()) {
      renumber_labels(labels, names, source, known_names_, names_owner_);
      names = known_names_;
    } else if (evaluates_ && std::ssize(names) != stored_.classes && !flags_.num_classes) {
      throw InputError(
          source, fmt::format("has {} classes, but {} has {} and does not name them, so they "
                              "cannot be matched. Give the data all of the model's classes, in "
                              "order; a class folder may be empty",
                              names.size(), flags_.init_from.value_or(""), stored_.classes));
    }
  }

  /// Class names say how many classes there are. Labels give only a lower bound, since a small data
  /// set may lack some classes.
  int count_classes() {
    if (evaluates_) return stored_.classes;
    if (flags_.num_classes) return *flags_.num_classes;
    const auto named = static_cast<int>(task_data_.training->class_names().size());
    const int needed = std::max({std::ranges::max(task_data_.training->labels()) + 1, named, 2});
    if (stored_.classes <= needed || (flags_.init_from && named > 0)) return needed;
    if (flags_.init_from && task_data_.training->type() != nn::SampleType::token) {
      task_data_.notes.push_back(
          fmt::format("the labels need only {0} classes, but the model keeps the {1} of {2}; "
                      "--num-classes {0} replaces its last layer",
                      needed, stored_.classes, *flags_.init_from));
    }
    return stored_.classes;
  }

  void check_labels(const data::Dataset& dataset) const {
    const auto& labels = dataset.labels();
    const auto highest = std::ranges::max_element(labels);
    if (*highest < task_data_.classes) return;
    throw InputError(
        dataset.label_source(),
        fmt::format("sample {} has the label {}, but the model has {} classes, numbered from 0{}",
                    highest - labels.begin(), *highest, task_data_.classes,
                    evaluates_ ? ""
                               : fmt::format(". Correct the label, or pass --num-classes {}",
                                             *highest + 1)));
  }

  const Flags& flags_;
  const ModelDescription& stored_;
  bool evaluates_;
  /// These names number the classes. They are the saved model's in an evaluation, and otherwise the
  /// training data's.
  ClassNames known_names_;
  std::string names_owner_;  ///< The path that they come from, for messages.
  TaskData task_data_;
};

/// What a model scores that knows only how often each label occurs.
struct Chance {
  double accuracy = 0;
  double loss = 0;
};

Chance chance_on(const data::Dataset& dataset) {
  std::map<std::int32_t, double> shares;
  for (const std::int32_t label : dataset.labels()) {
    shares[label] += 1 / static_cast<double>(dataset.size());
  }
  Chance chance;
  for (const auto& [label, share] : shares) {
    chance.accuracy = std::max(chance.accuracy, share);
    chance.loss -= share * std::log(share);
  }
  return chance;
}

class Classification final : public AccuracyTask {
 public:
  TaskData open(const Flags& flags, const ModelDescription& stored) const override {
    return LabelledOpener(flags, stored).open_both();
  }

  TaskData reopen_training_data(const Flags& flags) const override {
    return LabelledOpener(flags, {}).open_training_alone();
  }

  // A program's own reader may give tokens to a model that names no task and has no hidden size.
  const Task& task_for_samples(nn::SampleType type) const override {
    return type == nn::SampleType::token ? find_task("seq2seq") : *this;
  }

  bool has_replaceable_head() const override { return true; }
  std::string output_noun() const override { return "classes"; }

  std::string describe_score(const Score& score, int outputs) const override {
    constexpr int max_classes_without_top_five = 10;
    std::string text =
        fmt::format("loss {:.4f}, accuracy {:.2f}%", score.loss(), 100 * score.accuracy());
    if (outputs <= max_classes_without_top_five) return text;
    return fmt::format("{}, top-5 {:.2f}%", text, 100 * score.top_five_accuracy());
  }

  std::string compare_with_chance(const Score& score, const data::Dataset& dataset,
                                  const TaskData& /*task_data*/) const override {
    const Chance chance = chance_on(dataset);
    const double noise = std::sqrt(chance.accuracy * (1 - chance.accuracy) / score.targets);
    // With rare classes the accuracy is never far above chance, so a low loss counts too.
    if (score.correct == score.targets || score.accuracy() > chance.accuracy + 2 * noise ||
        score.loss() < 0.9 * chance.loss) {
      return {};
    }
    return fmt::format("accuracy is {:.1f}%, and always giving the commonest label scores {:.1f}%",
                       100 * score.accuracy(), 100 * chance.accuracy);
  }
};

}  // namespace

const Task& classification_task() {
  static const Classification task;
  return task;
}

}  // namespace roundel::train
