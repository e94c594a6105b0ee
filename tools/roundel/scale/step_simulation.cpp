#include "roundel/scale/step_simulation.hpp"

#include <algorithm>

namespace roundel::tool {
namespace {

struct Transfer {
  double wall_ms = 0;
  double processor_ms = 0;  ///< Of each rank.
};

/// A ring's reduce-scatter and allgather, whose bytes the ranks of a node share among them.
Transfer transfer_of(double bytes, double share, const Cluster& cluster) {
  const double hops = share * 2 * (cluster.nodes - 1);
  const double sent = hops * bytes / cluster.nodes;
  const double wire_ms = 1e3 * sent / (cluster.link_bytes_per_s * ethernet_payload_share);
  const double processor_ms = 1e3 * sent / cluster.core_bytes_per_s / cluster.ranks_per_node;
  return {hops * cluster.latency_ms + std::max(wire_ms, processor_ms), processor_ms};
}

}  // namespace

SimulatedStep simulate_step(const LocalStep& step, const Cluster& cluster) {
  const double all_work = step.compute_ms + step.exchange_ms;
  // The clock runs ahead of the rank's own work by what that has lost to the link.
  double now = 0, work = 0, afterwards = 0;
  for (const ReadyBucket& bucket : step.buckets) {
    const double ready = std::min(bucket.ready_ms, step.compute_ms);
    now += std::max(ready - work, 0.0);
    work = std::max(work, ready);
    const Transfer transfer = transfer_of(bucket.bytes, step.overlapping_share, cluster);
    now += transfer.wall_ms;
    work += transfer.wall_ms - (cluster.has_spare_core ? 0 : transfer.processor_ms);
    afterwards += transfer_of(bucket.bytes, 1 - step.overlapping_share, cluster).wall_ms;
  }
  const double exposed = std::max(now - std::min(work, all_work), 0.0) + afterwards;
  return {all_work + step.other_ms + exposed / step.period, exposed / step.period};
}

}  // namespace roundel::tool
