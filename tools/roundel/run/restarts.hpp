// What a restart needs on any hosts: a command that resumes, and a limit on attempts in vain.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "roundel/common/launcher_process.hpp"
#include "roundel/run/run.hpp"

namespace roundel::tool {

void log_line(LauncherProcess& launcher, const std::string& message);

/// Adds --resume for each trainer in the command; mpirun takes several, between colons. The first
/// launch goes without, so that an earlier run in the folder is refused as usual. The word at
/// `program_index` is known to be a program, which need not exist on this host.
CommandLine with_resume_flag(const CommandLine& command, LauncherProcess& launcher,
                             std::optional<std::size_t> program_index = {});

/// Reports the stop signal that came while no job was running, and returns the status to exit with.
int stop_between_launches(LauncherProcess& launcher);

class Restarts {
 public:
  Restarts(const RunArguments& arguments, LauncherProcess& launcher);

  /// Resets the count and the pause, and returns true, if the launch that has just ended left a
  /// newer checkpoint. If this host sees no checkpoints, the caller's `has_saved` decides.
  bool check_progress(bool has_saved = false);
  /// Returns the status to exit with, or else pauses before the restart. Bad input is worth another
  /// attempt only if that `has_other_hosts`.
  std::optional<int> count_failure(int status, bool has_other_hosts = false);

 private:
  const RunArguments& arguments_;
  LauncherProcess& launcher_;
  std::filesystem::path out_;
  std::int64_t saved_step_;
  double pause_;
  int count_ = 0;
  std::string progress_;
};

}  // namespace roundel::tool
