#include "roundel/scale/scale_prediction.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "data/formats/text_file.hpp"
#include "roundel/common/wording.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {
namespace {

/// Ranks of one node slow each other down, and only two or more pay for compressing and waiting.
/// So the best run to replay is the smallest on one node with as many as that.
const RunRecord& run_to_replay(const std::vector<RunRecord>& runs, int ranks_per_node) {
  const RunRecord* chosen = &runs.front();
  for (const RunRecord& run : runs) {
    if (run.finished().nodes > 1) continue;
    chosen = &run;
    if (ranks_per_node > 0 && run.finished().ranks >= std::max(ranks_per_node, 2)) break;
  }
  return *chosen;
}

LocalStep local_step_of(const RunRecord& run, int ranks, std::vector<std::string>& caveats) {
  const RunSummary& summary = run.finished();
  const std::optional<Split> mean = summary.mean_split();
  if (!mean || summary.buckets.empty()) {
    throw data::InputError(run.folder + "/summary.json",
                           "has no buckets to predict from. Train again with this release");
  }
  // Measured throughput is that of the median step, which the slow first ones do not touch.
  const double to_median =
      1e3 * summary.global_batch / summary.last.samples_per_s / total_of(*mean);
  Split split = *mean;
  for (double& phase : split) phase *= to_median;

  LocalStep step;
  step.buckets = summary.buckets;
  // They were timed on one rank and over other steps, but the last always ends the compute.
  const double last = std::ranges::max(step.buckets, {}, &ReadyBucket::ready_ms).ready_ms;
  for (ReadyBucket& bucket : step.buckets) {
    if (last > 0) bucket.ready_ms *= split[compute_phase] / last;
  }
  if (const int period = data::to_number<int>(run.setting("--local-steps")).value_or(0);
      period > 0) {
    // The weights travel instead of the gradients, and are in no bucket.
    step.buckets = {{std::fmax(summary.exchanged_bytes, 0) * period, step.buckets.back().ready_ms}};
    step.period = period;
    step.overlapping_share = 0;
  } else if (!run.setting("--shard-optimizer").empty()) {
    step.overlapping_share = 0.5;
    split[update_phase] *= static_cast<double>(summary.ranks) / ranks;
  }
  step.compute_ms = split[compute_phase];
  step.exchange_ms = summary.nodes == 1 ? split[exchange_phase] : 0;
  step.other_ms = split[data_phase] + split[wait_phase] + split[update_phase];

  caveats.clear();
  if (summary.nodes > 1) {
    caveats.emplace_back("That run crossed a link of its own, whose exposed time was left out.");
  }
  if (summary.ranks == 1) {
    caveats.emplace_back(
        "One rank neither compresses nor waits for others, so these err on the fast side.");
  }
  if (!run.has_flags) {
    caveats.emplace_back(
        "Its flags are unknown: --local-steps and --shard-optimizer are taken as off.");
  }
  return step;
}

}  // namespace

Forecast forecast(const std::vector<RunRecord>& runs, Cluster cluster,
                  const std::vector<int>& nodes) {
  const RunRecord& base = run_to_replay(runs, cluster.ranks_per_node);
  const RunSummary& summary = base.finished();
  if (cluster.ranks_per_node == 0)
    cluster.ranks_per_node = std::max(summary.ranks / summary.nodes, 1);
  cluster.has_spare_core |= base.setting("device") == "cuda";
  Forecast result{cluster, summary.ranks, {}, {}};
  for (const int count : nodes) {
    cluster.nodes = count;
    const int ranks = count * cluster.ranks_per_node;
    const double batch = summary.global_batch / summary.ranks * ranks;
    const SimulatedStep step = simulate_step(local_step_of(base, ranks, result.caveats), cluster);
    result.predictions.push_back({count, ranks, batch, 1e3 * batch / step.total_ms, step});
  }
  if (cluster.ranks_per_node > summary.ranks / summary.nodes) {
    result.caveats.push_back(
        fmt::format("No run had {} on a node, and they may slow each other down.",
                    counted(cluster.ranks_per_node, "rank")));
  }
  return result;
}

}  // namespace roundel::tool
