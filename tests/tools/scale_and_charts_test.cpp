// The pure parts of `roundel scale` and `roundel report`, against figures worked out on paper.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "roundel/common/format.hpp"
#include "roundel/report/charts.hpp"
#include "roundel/scale/prediction.hpp"
#include "roundel/scale/scale.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {
namespace {

/// Between two nodes a megabyte takes 10 ms on the link, and 1 ms of a core.
Cluster cluster_of(int nodes, bool has_spare_core = true) {
  return {nodes, 1, 1e8 / ethernet_payload_share, 0, 1e9, has_spare_core};
}

LocalStep step_of(std::vector<ReadyBucket> buckets) { return {100, 0, 7, std::move(buckets)}; }

void expect_exposed(const LocalStep& step, const Cluster& cluster, double milliseconds) {
  const SimulatedStep simulated = simulate_step(step, cluster);
  EXPECT_NEAR(simulated.exposed_ms, milliseconds, 1e-9);
  EXPECT_NEAR(simulated.total_ms, 107 + step.exchange_ms + milliseconds, 1e-9);
}

TEST(Simulation, OneNodeSendsNothing) { expect_exposed(step_of({{1e9, 100}}), cluster_of(1), 0); }

TEST(Simulation, EarlyBucketsHideBehindTheBackwardPass) {
  expect_exposed(step_of({{2e6, 40}, {2e6, 70}}), cluster_of(2), 0);
  expect_exposed(step_of({{2e6, 40}, {2e6, 95}}), cluster_of(2), 15);
}

TEST(Simulation, BucketsQueueForTheLink) {
  expect_exposed(step_of({{8e6, 40}, {1e6, 50}, {1e6, 100}}), cluster_of(2), 40);
}

TEST(Simulation, ANodeSendsUpToTwiceTheBucketAndPaysEachLevel) {
  Cluster cluster = cluster_of(8);
  expect_exposed(step_of({{1e6, 100}}), cluster, 17.5);
  cluster.ranks_per_node = 4;
  expect_exposed(step_of({{1e6, 100}}), cluster, 17.5);
  cluster.latency_ms = 0.5;
  expect_exposed(step_of({{1e6, 100}}), cluster, 17.5 + (2 * 3 + 2 * 2) * 0.5);
  cluster.nodes = 4096;  // Negotiation has 12 levels, and the sum has 11.
  expect_exposed(step_of({{4.096e6, 100}}), cluster, 81.9 + (2 * 12 + 2 * 11) * 0.5);
}

TEST(Simulation, LatencyLimitsTheRateOfABucketThatIsLargerThanWhatIsInFlight) {
  const Cluster cluster{4096, 1, 1e13, 1, 1e13, true};
  expect_exposed(step_of({{64 << 20, 100}}), cluster, 24 + 4 * 22);
}

TEST(Simulation, FramingTakesItsShareOfTheLink) {
  Cluster cluster = cluster_of(2);
  cluster.link_bytes_per_s = 1e8;
  expect_exposed(step_of({{1.448e6, 100}}), cluster, 15.38);
}

TEST(Simulation, WithoutASpareCoreHiddenTransfersStillCostTime) {
  Cluster cluster = cluster_of(2, false);
  expect_exposed(step_of({{2e6, 40}, {2e6, 70}}), cluster, 4);
  // The first transfer also makes the last bucket late.
  expect_exposed(step_of({{2e6, 40}, {1e6, 100}}), cluster, 12);
  cluster.ranks_per_node = 2;
  expect_exposed(step_of({{2e6, 40}, {2e6, 70}}), cluster, 2);
}

TEST(Simulation, AFastLinkIsLimitedByTheCore) {
  Cluster cluster = cluster_of(2);
  cluster.link_bytes_per_s = 1e12;
  expect_exposed(step_of({{5e6, 100}}), cluster, 5);
}

TEST(Simulation, CompressionOverlapsTheLastTransfers) {
  LocalStep step = step_of({{3e6, 100}});
  step.exchange_ms = 20;
  expect_exposed(step, cluster_of(2), 10);
}

TEST(Simulation, WhatTravelsAfterTheUpdateIsExposed) {
  LocalStep step = step_of({{4e6, 10}});
  step.overlapping_share = 0.5;
  expect_exposed(step, cluster_of(2), 20);
  step.overlapping_share = 0;
  step.period = 8;
  expect_exposed(step, cluster_of(2), 5);
}

TEST(LinkUnits, TellBitsFromBytes) {
  for (const char* text :
       {"1Gbit/s", "1gbit", " 1 Gbps", "1Gb/s", "1GbE", "125MB/s", "1e3Mbit/s"}) {
    EXPECT_DOUBLE_EQ(parse_rate("--link", text), 125e6) << text;
  }
  EXPECT_DOUBLE_EQ(parse_rate("--link", "2GiB/s"), 0x1p31);
  for (const char* text : {"", "10", "10G", "10gb/s", "1,5GB/s", "0GB/s", "-1GB/s", "nanGB/s"}) {
    EXPECT_THROW(parse_rate("--link", text), data::InputError) << text;
  }
  EXPECT_DOUBLE_EQ(parse_latency("--latency", "50us"), 0.05);
  EXPECT_DOUBLE_EQ(parse_latency("--latency", "0"), 0);
  for (const char* text : {"", "50", "-1ms", "infs", "1h"}) {
    EXPECT_THROW(parse_latency("--latency", text), data::InputError) << text;
  }
}

TEST(Charts, ThinningKeepsSpikesGapsAndTheEnd) {
  std::vector<CurvePoint> points(100'000);
  for (std::size_t at = 0; at < points.size(); ++at) points[at] = {static_cast<double>(at), 1};
  points[12'345].y = 9;
  points[12'346].y = -9;
  points[54'321].y = absent;
  const std::vector<CurvePoint> kept = downsample(points, 100);
  EXPECT_LE(kept.size(), 400U);
  EXPECT_TRUE(std::ranges::is_sorted(kept, {}, &CurvePoint::x));
  for (const double x : {12'345, 12'346, 54'321, 99'999}) {
    EXPECT_EQ(std::ranges::count(kept, x, &CurvePoint::x), 1) << x;
  }
}

TEST(Wording, FiguresKeepThreeDigits) {
  EXPECT_EQ(format_number(0.012345), "0.0123");
  EXPECT_EQ(format_number(999.7), "1,000");
  EXPECT_EQ(format_number(-1234567.8), "-1,234,568");
  EXPECT_EQ(format_number(absent), "-");
}

}  // namespace
}  // namespace roundel::tool
