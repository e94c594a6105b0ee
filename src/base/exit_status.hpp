// The exit statuses of the trainer and the tools. Job scripts test them, so they may not change.
#pragma once

namespace roundel {

enum ExitStatus : int {
  status_finished = 0,
  status_failed = 1,
  status_bad_input = 2,  ///< The flags or the data are wrong, so a restart would fail again.
  status_stopped = 75,   ///< The run stopped on request, with a checkpoint (EX_TEMPFAIL).
};

}  // namespace roundel
