// Decides how many threads a rank computes with, and sets up OpenMP to suit a shared host.
#pragma once

#include "roundel/context.hpp"

namespace roundel::train {

struct HostLimits;

/// The default of --threads: the rank's share of the cores in its affinity mask. It is limited by
/// OMP_NUM_THREADS, by its share of any cgroup quotas and by what Slurm has allotted to it,
/// because quotas, and sites that do not bind tasks, leave every core of the node in the mask.
int default_threads(const Context& context, const HostLimits& limits);

/// Lets the calling thread run on all of OpenMP's places. OpenMP's own threads stay bound.
///
/// With OMP_PROC_BIND set, OpenMP binds the main thread to one core as soon as it is loaded. The
/// rank would then count one core, and every thread that it started would inherit that core.
void undo_openmp_binding();

/// Makes idle OpenMP threads sleep soon, unless the user has chosen how they wait. Call it first in
/// main(): it executes the program again, because OpenMP reads its variables only when it is
/// loaded.
///
/// GNU OpenMP's idle threads spin 300,000 times, which takes milliseconds. On a busy host they then
/// hold the very cores that the thread they wait for needs.
void shorten_openmp_spin();

}  // namespace roundel::train
