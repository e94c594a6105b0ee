// The training runs of `roundel scale`.
#pragma once

#include <vector>

#include "roundel/common/run_record.hpp"
#include "roundel/scale/scale.hpp"

namespace roundel::tool {

struct ScaleRuns {
  std::vector<RunRecord> finished;
  int status = 0;  ///< Other than 0 if a run failed or was interrupted, and the rest were left out.
};

/// Says what it runs on standard error, where the runs' own errors go too.
ScaleRuns train_at_each_count(const ScaleArguments& arguments);

}  // namespace roundel::tool
