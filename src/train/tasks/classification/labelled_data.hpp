// Opens the training and validation data of a model of images or arrays: chooses the transform,
// numbers the classes, holds out --val-split and adds --augment. Failures are InputErrors.
#pragma once

#include "train/tasks/task_data.hpp"

namespace roundel::train {

TaskData open_labelled_data(const Flags& flags, const ModelDescription& stored);
/// Opens the training data alone, as Roundel 0.1.0 did.
TaskData reopen_labelled_training_data(const Flags& flags);

}  // namespace roundel::train
