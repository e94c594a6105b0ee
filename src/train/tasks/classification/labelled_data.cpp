#include "train/tasks/classification/labelled_data.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "data/loader/dataset_view.hpp"
#include "data/vision/augmentation.hpp"
#include "data/vision/dataset_formats.hpp"
#include "models/hub/architectures.hpp"
#include "roundel/train/input_error.hpp"
#include "train/tasks/class_matching.hpp"
#include "train/tasks/classification/targets.hpp"

namespace roundel::train {
namespace {

using data::InputError;
using data::Split;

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
      : flags_(flags), stored_(stored), evaluates_(only_evaluates(flags) && stored.classes > 0) {
    task_data_.preprocessing = choose_preprocessing();
    if (!evaluates_) return;
    known_names_ = stored.class_names;
    names_owner_ = flags.init_from.value_or("");
  }

  TaskData open_both() && {
    check_flags();
    // An evaluation needs no training data, so its validation data may stand in for that.
    const bool stands_in = evaluates_ && !flags_.data && flags_.val_data;
    const std::string path = stands_in ? *flags_.val_data : flags_.data.value_or(default_data);
    const Split split = stands_in ? Split::validation : Split::training;
    std::unique_ptr<data::Dataset> own = path == synthetic ? nullptr : open_own_data(path, split);
    task_data_.is_own = own != nullptr;
    adopt_training(own ? adapt(std::move(own)) : open_training(path, split));
    check_training();
    if (flags_.val_split > 0) {
      hold_out(path);
    } else if (stands_in && path != synthetic) {
      const data::SharedDataset both = std::move(task_data_.training);
      task_data_.training = view_of(both);
      task_data_.validation = view_of(both);
    } else {
      open_validation(path);
    }
    give_targets(task_data_.training);
    if (task_data_.validation) give_targets(task_data_.validation);
    if (loss_ == nn::Loss::mse) start_from_mean();
    augment();
    return std::move(task_data_);
  }

  TaskData open_training_alone() && {
    adopt_training(open_training(flags_.data.value_or(default_data), Split::training));
    identify(flags_, task_data_);
    return std::move(task_data_);
  }

 private:
  bool resumes() const { return stored_.classes > 0 && !flags_.init_from; }

  static std::unique_ptr<data::Dataset> view_of(const data::SharedDataset& dataset) {
    return std::make_unique<data::DatasetView>(dataset, data::DatasetView::contents_of(*dataset));
  }

  void check_flags() {
    if (flags_.init_from && stored_.loss && !flags_.loss) {
      task_data_.notes.push_back(
          fmt::format("{0} was trained with --loss {1}, but this run has cross-entropy. To go on "
                      "as before, pass --loss {1}",
                      *flags_.init_from, name_of(*stored_.loss)));
    }
    if (flags_.val_split > 0 && flags_.val_data) {
      throw InputError("--val-split", "cannot be combined with --val-data; give one of them");
    }
    if (loss_ != nn::Loss::cross_entropy && flags_.label_smoothing > 0) {
      throw InputError("--label-smoothing", "applies only to --loss cross-entropy");
    }
    if (loss_ == nn::Loss::cross_entropy && flags_.num_classes == 1) {
      throw InputError("--num-classes", "must be at least 2, unless --loss is bce or mse");
    }
  }

  /// A saved model keeps its own. Photographs are upright in every model that is trained anew.
  data::Preprocessing choose_preprocessing() const {
    data::Preprocessing how = stored_.preprocessing.value_or(
        resumes() ? data::Preprocessing{} : models::usual_preprocessing(*flags_.model));
    if (flags_.init_from && !evaluates_) how.upright = true;
    return how;
  }

  void hold_out(const std::string& path) {
    if (path != synthetic && !task_data_.is_own && data::has_validation_split(path)) {
      task_data_.notes.push_back(path + " has a validation part, which --val-split leaves unused");
    }
    try {
      data::HeldOutSplit parts =
          data::hold_out(std::move(task_data_.training), flags_.val_split.value_or(0));
      task_data_.training = std::move(parts.training);
      task_data_.validation = std::move(parts.validation);
    } catch (const InputError& error) {
      // Labels that were misread often make classes of one sample, and a warning has said why.
      std::string message = error.what();
      for (const std::string& note : task_data_.notes) message += ". Note that " + note;
      throw InputError("--val-split", message.substr(message.find(": ") + 2));
    }
  }

  void give_targets(std::unique_ptr<data::Dataset>& dataset) const {
    if (dataset->target_count() == 0) {
      if (loss_ == nn::Loss::cross_entropy) return;
      if (loss_ == nn::Loss::bce || flags_.data == synthetic) {
        dataset = with_one_hot_targets(std::move(dataset), task_data_.classes);
      }
    }
    check_targets(*dataset, task_data_.classes, loss_);
  }

  /// An optimizer moves an output by only a little in each step, so it must start near its targets.
  void start_from_mean() {
    constexpr double max_deviation = 100;
    task_data_.output_bias = target_means(*task_data_.training);
    const double deviation = std::sqrt(target_variance(*task_data_.training));
    if (deviation <= max_deviation || evaluates_) return;
    task_data_.notes.push_back(fmt::format(
        "the targets of {} vary by about {:.3g}, which a model learns slowly or not at all. Give "
        "them in a larger unit, or as logarithms",
        task_data_.training->label_source(), deviation));
  }

  void augment() {
    if (!flags_.augment) return;
    data::Augmentations rest = augmentations_;
    // Images are cropped and flipped as they are decoded.
    if (task_data_.transform) rest.crop = rest.flip = false;
    if (rest == data::Augmentations{}) return;
    if (flags_.no_augment) {
      task_data_.notes.emplace_back("--augment has no effect with --no-augment");
      return;
    }
    task_data_.training = data::with_augmentations(
        std::move(task_data_.training), rest, task_data_.classes,
        task_data_.preprocessing.value_or(data::Preprocessing{}).normalization);
  }

  /// Only a run that Roundel 0.1.0 began is not upright, however often it has been resumed since.
  data::ReadOptions read_options() const {
    const data::LabelKind kind = loss_ == nn::Loss::mse   ? data::LabelKind::numbers
                                 : loss_ == nn::Loss::bce ? data::LabelKind::several_classes
                                                          : data::LabelKind::one_class;
    return {.encoding = flags_.encoding,
            .resumes_version_1 = resumes() && !choose_preprocessing().upright,
            .labels = kind,
            .image_dir = flags_.image_dir,
            .image_column = flags_.image_column,
            .label_columns = flags_.label_columns};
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
    if (!location.holds_images()) return adapt(data::open_arrays(location, read_options().labels));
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
    const auto [lowest, highest] = std::ranges::minmax(training.shared_labels());
    if (lowest < highest || flags_.steps == 0 || flags_.num_classes || resumes() ||
        training.type() == nn::SampleType::token || training.target_count() > 0 ||
        loss_ == nn::Loss::mse) {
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
    if (!location.holds_images()) return adapt(data::open_arrays(location, read_options().labels));
    std::unique_ptr<data::ImageSet> images = data::open_images(location, read_options());
    const nn::SampleShape shape = task_data_.training->extent();
    data::Transform own = data::suggest_transform(*images, shape.height);
    own.size = {shape.height, shape.width};
    own.style = stored_style().value_or(own.style);
    own.preprocessing = choose_preprocessing();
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
    transform.preprocessing = choose_preprocessing();
    transform.crops = augmentations_.crop;
    transform.flips = augmentations_.flip;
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
    if (catalogue.targets.empty())
      number_classes(catalogue.source, catalogue.labels, catalogue.class_names);
    task_data_.notes.insert(task_data_.notes.end(), catalogue.notes.begin(), catalogue.notes.end());
    return adapt(data::with_transform(std::move(images), transform));
  }

  /// Gives a data set the model's class numbers and, in an evaluation, the model's normalisation.
  std::unique_ptr<data::Dataset> adapt(std::unique_ptr<data::Dataset> dataset) {
    data::DatasetView::Contents contents = data::DatasetView::contents_of(*dataset);
    if (contents.target_count == 0) {
      number_classes(contents.source, contents.shared_labels, contents.class_names);
    } else if (!contents.class_names.empty() && !known_names_.empty()) {
      if (loss_ == nn::Loss::mse && known_names_.size() == 1 &&
          contents.class_names != known_names_) {
        task_data_.notes.push_back(fmt::format("the targets {} of {} are taken for {}",
                                               list_classes(contents.class_names),
                                               contents.label_source, list_classes(known_names_)));
      }
      const ClassNames absent = reorder_targets(contents, known_names_, names_owner_, loss_);
      if (!absent.empty()) {
        task_data_.notes.push_back(
            fmt::format("{} says nothing of {}, so every sample is scored as lacking them",
                        contents.label_source, list_classes(absent)));
      }
    }
    if (evaluates_ && holds_bytes(contents.type) && holds_bytes(stored_.type) &&
        contents.extent.channels == 3) {
      contents.type = stored_.type.value_or(contents.type);
    }
    if (contents.type == dataset->type() && contents.class_names == dataset->class_names())
      return dataset;
    return std::make_unique<data::DatasetView>(std::move(dataset), std::move(contents));
  }

  /// A label file may give the numbers of a model's outputs, which are read as names.
  bool are_outputs(const ClassNames& names) const {
    return std::ranges::all_of(names, [&](const std::string& name) {
      const int number = data::to_number<int>(name).value_or(-1);
      return number >= 0 && number < stored_.classes;
    });
  }

  void number_classes(const std::string& source, data::SharedArray<std::int32_t>& labels,
                      ClassNames& names) const {
    if (names.empty() || names == known_names_) return;
    if (!known_names_.empty()) {
      std::vector<std::int32_t> numbers(labels.begin(), labels.end());
      renumber_labels(numbers, names, source, known_names_, names_owner_);
      labels = std::move(numbers);
      names = known_names_;
    } else if (evaluates_ && std::ssize(names) != stored_.classes && are_outputs(names)) {
      std::vector<std::int32_t> numbers(labels.begin(), labels.end());
      for (std::int32_t& label : numbers) {
        if (label < std::ssize(names)) label = std::stoi(names[label]);
      }
      labels = std::move(numbers);
      names.clear();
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
    if (const int targets = task_data_.training->target_count(); targets > 0) return targets;
    const auto named = static_cast<int>(task_data_.training->class_names().size());
    const int needed =
        std::max({std::ranges::max(task_data_.training->shared_labels()) + 1, named, 2});
    // Labels that need under half of a pretrained model's outputs stand for classes of their own.
    if (flags_.init_from && !flags_.model->weights.empty() && 2 * needed < stored_.classes)
      return needed;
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
    const auto& labels = dataset.shared_labels();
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
  nn::Loss loss_ = flags_.loss.value_or(nn::Loss::cross_entropy);
  data::Augmentations augmentations_ =
      data::parse_augmentations(flags_.augment.value_or("crop,flip"));
  /// These names number the classes. They are the saved model's in an evaluation, and otherwise the
  /// training data's.
  ClassNames known_names_;
  std::string names_owner_;  ///< The path that they come from, for messages.
  TaskData task_data_;
};

}  // namespace

TaskData open_labelled_data(const Flags& flags, const ModelDescription& stored) {
  return LabelledOpener(flags, stored).open_both();
}

TaskData reopen_labelled_training_data(const Flags& flags) {
  const ModelDescription released{.classes = flags.num_classes.value_or(1),
                                  .preprocessing = data::Preprocessing{}};
  return LabelledOpener(flags, released).open_training_alone();
}

}  // namespace roundel::train
