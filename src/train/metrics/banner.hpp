// The lines that describe a job before it starts to train.
#pragma once

#include <string>
#include <vector>

#include "train/config/settings.hpp"
#include "train/metrics/reports.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::train {

/// `job` need only say where the run takes place and at which step.
std::vector<std::string> banner_lines(const Settings& settings, const TaskData& task_data,
                                      const Summary& job);

}  // namespace roundel::train
