// Compares the hosts' clocks with rank 0's, as NTP does: a reply was stamped at some time between
// the question and its arrival, and the quickest of several round trips narrows that most.
#pragma once

#include "base/clock.hpp"
#include "comm/transport/communicator.hpp"
#include "comm/transport/topology.hpp"

namespace roundel {

struct ClockOffset {
  Duration ahead{0};  ///< Of rank 0's clock.
  Duration error{0};  ///< The most by which that may be wrong.
};

/// Collective. Returns that of this rank's node.
ClockOffset measure_clock_offset(const Communicator& ranks, const Topology& topology);

}  // namespace roundel
