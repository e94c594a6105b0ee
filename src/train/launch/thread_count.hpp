// How many threads a rank computes with, unless --threads says.
#pragma once

#include <span>

#include "roundel/context.hpp"
#include "train/launch/host_limits.hpp"

namespace roundel::train {

/// Its share of the cores that it may run on, but no more than OMP_NUM_THREADS, its share of any
/// `quotas`, or what Slurm has allotted to it. Quotas, and sites that do not bind tasks, leave
/// every core of the node in the mask.
int default_threads(const Context& context, std::span<const HostLimit> quotas);

}  // namespace roundel::train
