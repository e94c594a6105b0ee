#include "roundel/run/run.hpp"

#include "roundel/common/usage_error.hpp"
#include "roundel/run/elastic.hpp"
#include "roundel/run/mpirun.hpp"
#include "roundel/run/restarts.hpp"

namespace roundel::tool {

int run_with_restarts(const RunArguments& arguments) {
  if (arguments.command.empty()) {
    throw UsageError(
        "run needs a command after --, such as: roundel run -- mpirun -np 4 train --out DIR");
  }
  LauncherProcess launcher;
  if (arguments.elastic.has_host_list()) return run_elastic(arguments, launcher);
  const CommandLine resume_command =
      arguments.restarts > 0 ? with_resume_flag(arguments.command, launcher) : CommandLine{};
  Restarts restarts(arguments, launcher);
  for (const CommandLine* command = &arguments.command;; command = &resume_command) {
    FailureReport report;
    int status = launcher.run(*command, [&](std::string_view errors) { report.read(errors); });
    // A script may have got over the loss of a host by itself.
    if (runs_mpirun(*command)) status = report.true_status(status);
    if (status == 0) return 0;
    restarts.check_progress();
    if (const std::optional<int> last_status = restarts.count_failure(status)) return *last_status;
  }
}

}  // namespace roundel::tool
