// `roundel doctor`: shows what a launcher gives the ranks, and what is wrong with it.
#pragma once

#include <string>
#include <vector>

#include "roundel/options.hpp"

namespace roundel::tool {

/// Collective over MPI_COMM_WORLD. Rank 0 prints, and returns whether it found no fault.
bool run_doctor(const Options& options, bool json);

/// The options for start_mpi. If `words` are the doctor's command line, a start that fails, as it
/// does when the hosts cannot reach each other, is printed as the doctor's finding.
Options reporting_failed_start(Options options, const std::vector<std::string>& words);

}  // namespace roundel::tool
