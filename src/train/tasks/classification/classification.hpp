// Opens the data of the classification task: images or arrays, each with one label.
#pragma once

#include "train/tasks/task_data.hpp"

namespace roundel::train {

/// The body of the task's Task::open().
TaskData open_labelled_data(const TaskOptions& options, const ModelDescription& stored);

/// Opens and identifies the training data alone. It does not ask the program's own reader, which
/// expects to be called on every rank. Throws InputError.
TaskData open_built_in_training_data(const TaskOptions& options);

}  // namespace roundel::train
