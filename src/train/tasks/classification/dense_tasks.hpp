// The two tasks that --loss selects in place of classification. They score the data that it opens.
#pragma once

#include "train/tasks/task.hpp"

namespace roundel::train {

const Task& multi_label_task();
const Task& regression_task();

}  // namespace roundel::train
