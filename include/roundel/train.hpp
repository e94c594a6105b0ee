// The program `train` as a library, for your own models, layers and data. pkg-config:
// roundel-train.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "roundel/train/custom_op.hpp"
#include "roundel/train/dataset.hpp"
#include "roundel/train/model.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::train {

/// What a program adds to `train`.
struct Additions {
  /// The first is the default. One with the name of a built-in model replaces that.
  std::vector<models::Model> models = {};
  /// Asked first about the paths of --data and --val-data, on every rank. Null leaves a path to the
  /// built-in formats. Without --val-data it is asked for the validation split of --data, and null
  /// means that there is none. It may throw data::InputError.
  std::function<std::unique_ptr<data::Dataset>(const std::string& path, data::Split split)>
      open_data = {};
};

/// Call it once, first thing in main(), and return its status. It starts and ends MPI, and handles
/// the signals that stop a run. A failure that the other ranks cannot know of aborts the job.
int run(int argc, char** argv, Additions additions = {});

}  // namespace roundel::train
