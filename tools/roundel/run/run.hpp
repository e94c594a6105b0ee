// `roundel run`: launches a job, and launches it again from its checkpoint if it fails.
#pragma once

#include <string>
#include <vector>

namespace roundel::tool {

struct RunArguments {
  std::vector<std::string> command;
  int restarts = 3;          ///< This many may happen in a row without a newer checkpoint.
  double pause_seconds = 1;  ///< The pause doubles with each restart until there is progress.
};

/// Returns the status to exit with. Throws UsageError for a command that cannot be run or resumed.
int run_with_restarts(const RunArguments& arguments);

}  // namespace roundel::tool
