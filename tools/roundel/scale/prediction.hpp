// Predicts a larger cluster's throughput by replaying a measured step's gradient buckets over a
// simulated link.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "roundel/common/run_record.hpp"

namespace roundel::tool {

/// A full Ethernet frame takes 1,538 bytes on the wire, and carries 1,448 of a TCP stream.
constexpr double ethernet_payload_share = 1448.0 / 1538;

struct Cluster {
  int nodes = 1;
  int ranks_per_node = 1;
  double link_bytes_per_s = 0;  ///< This is each node's line rate, in each direction.
  double latency_ms = 0;
  /// One core can send at this rate while it receives and adds as much.
  double core_bytes_per_s = 0;
  bool has_spare_core = false;  ///< Without one, the exchange slows the backward pass.
};

/// Describes a rank's step when no byte leaves its node.
struct LocalStep {
  double compute_ms = 0;
  double exchange_ms = 0;  ///< This is compressing and reducing inside the node, after the compute.
  double other_ms = 0;     ///< This is data, wait and update, which overlap nothing.
  std::vector<ReadyBucket> buckets;
  /// This share of each bucket overlaps the backward pass, and the rest follows the update.
  double overlapping_share = 1;
  /// If this is set, only so much of each bucket follows the update.
  std::optional<double> later_share = {};
  int period = 1;  ///< There is one exchange in this many steps.
};

struct SimulatedStep {
  double total_ms = 0;
  double exposed_ms = 0;  ///< The link adds this much of the total.
};

SimulatedStep simulate_step(const LocalStep& step, const Cluster& cluster);

struct Prediction {
  int nodes = 0;
  int ranks = 0;
  double global_batch = 0;
  double samples_per_s = 0;
  SimulatedStep step;
};

struct Forecast {
  Cluster cluster;  ///< Its number of nodes varies by prediction.
  int base_ranks = 0;
  std::vector<Prediction> predictions;
  std::vector<std::string> caveats;
};

/// `runs` must be finished and sorted by ranks. Each rank keeps its batch size. If `cluster` has 0
/// ranks a node, it gets as many as were measured on one. Throws InputError.
Forecast forecast(const std::vector<RunRecord>& runs, Cluster cluster,
                  const std::vector<int>& nodes);

}  // namespace roundel::tool
