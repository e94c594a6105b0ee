// Starts a context as a training job would, and measures its transports.
#pragma once

#include "roundel/doctor/checkup.hpp"
#include "roundel/doctor/diagnosis.hpp"

namespace roundel::tool {

/// Collective over MPI_COMM_WORLD. Throws if an allreduce gives a wrong sum.
Trial run_trial(const TrialPlan& plan, Options options);

}  // namespace roundel::tool
