// `roundel run` with a list of hosts: the job goes on without a lost host, and grows when it is
// back.
//
// Every change of size is a new launch from the checkpoint. mpirun itself notices a lost host, and
// probes find the hosts that answer. A running job's hosts are not probed again and again, because
// a job is healthy even when ssh is slow or its credentials have expired.
#pragma once

#include "roundel/common/launcher_process.hpp"
#include "roundel/run/run.hpp"

namespace roundel::tool {

/// Returns the status to exit with. Throws UsageError.
int run_elastic(const RunArguments& arguments, LauncherProcess& launcher);

}  // namespace roundel::tool
