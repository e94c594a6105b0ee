#include "train/tasks/inputs.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "data/formats/encoding.hpp"
#include "data/formats/paths.hpp"
#include "roundel/train/input_error.hpp"
#include "train/tasks/classification/class_matching.hpp"
#include "train/tasks/classification/labelled_inputs.hpp"
#include "train/tasks/seq2seq/dialogue_inputs.hpp"

namespace roundel::train {
namespace {

using data::InputError;

/// Covers every label, but of a large set only evenly spaced samples, to keep start-up short.
/// It leaves out the samples in `corrupt`, and adds those that it cannot read.
std::string identity_of(const data::Dataset* dataset, std::vector<std::int64_t>& corrupt) {
  if (dataset == nullptr) return "none";
  const auto checksum = [](uLong so_far, const auto& values) {
    return crc32_z(so_far, reinterpret_cast<const Bytef*>(values.data()),
                   values.size() * sizeof values[0]);
  };
  std::vector<std::byte> sample(nn::sample_bytes(dataset->extent(), dataset->type()));
  const auto affordable = static_cast<std::int64_t>((4U << 20) / sample.size());
  const std::int64_t count =
      std::min(std::clamp<std::int64_t>(affordable, 16, 4096), dataset->size());
  uLong contents = 0;
  for (std::int64_t taken = 0; taken < count; ++taken) {
    const std::int64_t index = taken * dataset->size() / count;
    if (std::ranges::find(corrupt, index) != corrupt.end()) continue;
    try {
      dataset->read(index, sample.data());
    } catch (const data::CorruptSample&) {
      corrupt.push_back(index);  // It is reported when its turn comes.
      continue;
    }
    contents = checksum(contents, sample);
  }
  return fmt::format("{} samples of {} (labels {:08x}, contents {:08x})", dataset->size(),
                     describe(dataset->extent()), checksum(0, dataset->labels()), contents);
}

/// Stands in for the data of a run that only saves the weights of --init-from.
class BlankSample final : public data::Dataset {
 public:
  BlankSample(const nn::Extent& extent, nn::SampleType type)
      : Dataset({"no data", "no data", extent, type, {0}}) {}

  void read(std::int64_t /*index*/, std::byte* target) const override {
    // As tokens these make whole sentences. Nothing computes on them.
    const std::vector<std::int32_t> values(extent().count(), nn::unknown_token);
    std::memcpy(target, values.data(), nn::sample_bytes(extent(), type()));
  }
};

/// Without --data or --val-data, a model is evaluated only if it could be one for Fashion-MNIST.
bool only_exports(const Flags& flags, const ModelDescription& stored) {
  if (!only_evaluates(flags) || flags.data || flags.val_data || !stored.input) return false;
  return *stored.input != nn::Extent{1, 28, 28} || stored.classes < 10 ||
         stored.type.value_or(nn::SampleType::pixel) != nn::SampleType::pixel ||
         !stored.class_names.empty() || !data::path_exists(default_data);
}

Inputs open_no_data(const Flags& flags, const ModelDescription& stored) {
  nn::Extent extent = stored.input.value_or(nn::Extent{});
  if (flags.image_size) extent.height = extent.width = *flags.image_size;
  if (flags.max_tokens) extent.width = *flags.max_tokens;
  Inputs inputs;
  inputs.training =
      std::make_unique<BlankSample>(extent, stored.type.value_or(nn::SampleType::pixel));
  inputs.classes = stored.classes;
  inputs.has_no_data = true;
  inputs.description = stored;
  inputs.description.input = extent;
  return inputs;
}

/// Describes a model that is trained on these inputs.
ModelDescription describe_trained(const Flags& flags, const Inputs& inputs) {
  const data::Dataset& dataset = *inputs.training;
  ModelDescription description{
      .classes = inputs.classes,
      .name = flags.model->name,
      .input = dataset.extent(),
      .type = dataset.type(),
      .style = inputs.framing ? inputs.framing->style : data::Framing::Style::thumbnail,
      .class_names = dataset.class_names(),
      .hidden_size = flags.hidden_size.value_or(flags.model->usual.hidden_size),
      .vocabulary = inputs.vocabulary};
  if (std::ssize(description.class_names) > inputs.classes) {
    description.class_names.resize(inputs.classes);
  }
  return description;
}

/// Evaluating does not change a model, so the data adds only what the saved model does not say.
void keep_stored(const Flags& flags, const ModelDescription& stored, ModelDescription& saved) {
  if (stored.input && !flags.image_size && !flags.max_tokens) saved.input = stored.input;
  if (stored.type) saved.type = stored.type;
  if (stored.style) saved.style = stored.style;
  if (!stored.class_names.empty()) saved.class_names = stored.class_names;
  if (!stored.vocabulary.empty()) saved.vocabulary = stored.vocabulary;
}

/// Arrays are taken as they are, so they may differ from what the saved model was trained on.
void compare_input(const Flags& flags, const ModelDescription& stored, Inputs& inputs) {
  const ModelDescription& given = inputs.description;
  if (!flags.data && !flags.val_data && stored.input &&
      stored.input->channels != inputs.training->extent().channels &&
      stored.input->count() != inputs.training->extent().count()) {
    throw InputError("--data", fmt::format("is needed: {} was trained on {}, not on Fashion-MNIST",
                                           flags.init_from.value_or(""), describe_input(stored)));
  }
  const bool is_resized = flags.image_size || flags.max_tokens;
  if (!stored.input || ((is_resized || given.input == stored.input) &&
                        (!stored.type || given.type == stored.type))) {
    return;
  }
  inputs.notes.push_back(fmt::format("{} was trained on {}, but {} gives {}",
                                     flags.init_from.value_or(""), describe_input(stored),
                                     inputs.training->source(), describe_input(given)));
}

/// A resumed run must have the same samples and labels, but their names may have changed or gone.
void compare_resumed_names(const ModelDescription& stored, Inputs& inputs) {
  ClassNames& names = inputs.description.class_names;
  if (names.empty()) names = stored.class_names;
  if (stored.class_names.empty() || names.size() != stored.class_names.size()) return;
  const std::vector<int> matches = match_classes(names, stored.class_names);
  for (int label = 0; label < std::ssize(matches); ++label) {
    if (matches[label] == label) continue;
    inputs.notes.push_back(fmt::format("the classes were {} and are now called {}",
                                       list_classes(stored.class_names), list_classes(names)));
    return;
  }
}

}  // namespace

Inputs open_inputs(const Flags& flags, const ModelDescription& stored,
                   const CorruptProbes& once_corrupt) {
  data::check_encoding(flags.encoding);
  const bool evaluates = only_evaluates(flags);
  if (evaluates && flags.num_classes.value_or(stored.classes) != stored.classes) {
    throw InputError(
        "--num-classes",
        fmt::format("is {}, but {} has {} classes, and --steps 0 would score and save "
                    "an untrained last layer. Leave it out, or train",
                    flags.num_classes.value_or(0), flags.init_from.value_or(""), stored.classes));
  }
  if (only_exports(flags, stored)) return open_no_data(flags, stored);
  Inputs inputs =
      flags.model->reads_dialogues() ? open_dialogues(flags, stored) : open_labelled(flags, stored);
  CorruptProbes& corrupt = inputs.corrupt_probes = once_corrupt;
  inputs.training_identity = identity_of(inputs.training.get(), corrupt["--data"]);
  inputs.validation_identity = identity_of(inputs.validation.get(), corrupt["--val-data"]);
  std::erase_if(corrupt, [](const auto& entry) { return entry.second.empty(); });
  inputs.description = describe_trained(flags, inputs);
  if (flags.init_from) compare_input(flags, stored, inputs);
  if (!flags.init_from) compare_resumed_names(stored, inputs);
  if (evaluates) keep_stored(flags, stored, inputs.description);
  if (evaluates && !inputs.validation) {
    inputs.notes.push_back(fmt::format(
        "{} has no validation part, so nothing is evaluated. To score it, pass it as --val-data",
        inputs.training->source()));
  }
  return inputs;
}

Inputs open_built_in_training_data(const Flags& flags) {
  Inputs inputs = open_labelled_for_training_alone(flags);
  inputs.training_identity = identity_of(inputs.training.get(), inputs.corrupt_probes["--data"]);
  inputs.description = describe_trained(flags, inputs);
  return inputs;
}

}  // namespace roundel::train
