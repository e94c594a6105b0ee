// Opens the data that the flags name, and checks that its parts fit each other and any saved model.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/loader/dataset.hpp"
#include "data/vision/framing.hpp"
#include "train/checkpoint/model_description.hpp"
#include "train/config/flags.hpp"

namespace roundel::train {

/// The value of --data that names no file.
inline constexpr std::string_view synthetic = "synthetic";

/// Whether the run scores and saves the weights of --init-from as they are.
inline bool only_evaluates(const Flags& flags) { return flags.init_from && flags.steps == 0; }

/// By --data and --val-data, the samples that an identity leaves out because they were corrupt.
using CorruptProbes = std::map<std::string, std::vector<std::int64_t>>;

struct Inputs {
  std::unique_ptr<data::Dataset> training;
  std::unique_ptr<data::Dataset> validation;  ///< May be null.
  int classes = 0;
  bool is_own = false;  ///< The program's own reader opened the training data.
  /// The run only saves the weights of --init-from. `training` then holds one blank sample.
  bool has_no_data = false;
  std::optional<data::Framing> framing = {};  ///< Of training images that are decoded.
  ModelDescription description = {};          ///< Of the model that the run will save.
  std::vector<std::string> notes = {};        ///< For one rank to print.
  /// What tells these data sets from others, wherever they are stored. Checkpoints hold the text.
  std::string training_identity, validation_identity;
  CorruptProbes corrupt_probes = {};

  // Of dialogues.
  std::string vocabulary = {};
  std::vector<int> lengths = {};  ///< Of each training sample, to sort by.
  double unigram_perplexity = 0;  ///< On the validation data, if there is any.
};

/// `stored` describes the weights that the run starts from: those of --init-from if that flag is
/// set, and otherwise those of the checkpoint that it resumes. The identities leave out
/// `once_corrupt`, so that a corrupt file may be replaced with a sound one. Throws InputError.
Inputs open_inputs(const Flags& flags, const ModelDescription& stored = {},
                   const CorruptProbes& once_corrupt = {});

/// Opens labelled training data alone. It does not ask the program's own reader, which expects to
/// be called on every rank. Throws InputError.
Inputs open_built_in_training_data(const Flags& flags);

}  // namespace roundel::train
