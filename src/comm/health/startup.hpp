// Starts and finalises MPI under deadlines. startup.cpp also defines the public start_mpi() and
// CallDeadline.
#pragma once

#include "roundel/launch.hpp"

namespace roundel {

/// Finalises MPI from an exit handler. If that times out, the process exits unfinalised, and the
/// launcher ends the job.
void finalize_mpi_at_exit(Options options);

}  // namespace roundel
