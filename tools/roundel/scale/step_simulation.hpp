// Predicts the step of a cluster by replaying a measured step's buckets over a link. Pure.
#pragma once

#include <vector>

#include "roundel/common/run_record.hpp"

namespace roundel::tool {

/// A full frame takes 1,538 bytes on the wire, for 1,448 of a TCP stream.
constexpr double ethernet_payload_share = 1448.0 / 1538;

struct Cluster {
  int nodes = 1;
  int ranks_per_node = 1;
  double link_bytes_per_s = 0;  ///< Of each node, each way, before framing.
  double latency_ms = 0;
  /// What one core can send while it receives and adds as much.
  double core_bytes_per_s = 0;
  bool has_spare_core = false;  ///< Otherwise that work holds up the backward pass.
};

/// A rank's step when no byte leaves its node.
struct LocalStep {
  double compute_ms = 0;
  double exchange_ms = 0;  ///< After the compute: compressing, and adding up within the node.
  double other_ms = 0;     ///< Data, wait and update, which overlap nothing.
  std::vector<ReadyBucket> buckets;
  double overlapping_share = 1;  ///< Of each bucket's bytes. The rest travels after the update.
  int period = 1;                ///< Steps for each exchange.
};

struct SimulatedStep {
  double total_ms = 0;
  double exposed_ms = 0;  ///< Of those, what the link adds.
};

SimulatedStep simulate_step(const LocalStep& step, const Cluster& cluster);

}  // namespace roundel::tool
