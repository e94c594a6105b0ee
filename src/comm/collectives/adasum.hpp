// Adasum (Maleki et al. 2021) on any device. Ranks are combined in pairs, 0 with 1 and 2 with 3,
// then the pairs in pairs, and so on; one without a partner moves up as it is.
//
// Each rank receives one slice of every rank's tensors and climbs the whole tree on that. The dot
// products of each level are summed over the slices, and at the end the slices are gathered. So a
// rank sends as much as in an allreduce, whatever the number of ranks.
#pragma once

#include <span>

#include "comm/collectives/collectives.hpp"

namespace roundel {

/// Each tensor has coefficients of its own. 16-bit floats are combined as float32.
void adasum(Collectives& collectives, int rank, int ranks, std::span<const Conversion> tensors,
            DataType type, double postscale);

}  // namespace roundel
