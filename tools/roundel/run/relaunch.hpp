// `roundel run`: launches a job, and launches it again from its checkpoint if it fails.
#pragma once

#include <string>
#include <vector>

namespace roundel::tool {

struct RunArguments {
  std::vector<std::string> command;
  int restarts = 3;          ///< In a row, without a newer checkpoint.
  double pause_seconds = 1;  ///< Before the first restart; it doubles until there is progress.
};

/// Returns the status to exit with. Throws BadInput for a command that cannot be run or resumed.
int run_with_restarts(const RunArguments& arguments);

}  // namespace roundel::tool
