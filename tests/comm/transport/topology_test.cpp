#include <gtest/gtest.h>

#include "comm/transport/topology.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

TEST(Topology, GroupsRanksByMachineAndNameAndSharesOutCores) {
  const std::vector<Placement> places{
      {0, "a", {0, 1, 2}}, {1, "a", {0}}, {0, "a", {2}}, {0, "b", {1, 2}}};
  const Topology topology(places, 2);
  EXPECT_EQ(topology.nodes, (std::vector<std::vector<int>>{{0, 2}, {1}, {3}}));
  EXPECT_EQ(topology.local_rank, 1);
  EXPECT_DOUBLE_EQ(topology.core_share, 1.0 / 3);
  EXPECT_DOUBLE_EQ(Topology(places, 0).core_share, 1 + 1.0 / 2 + 1.0 / 3);
  EXPECT_EQ(Topology(std::vector<Placement>(6, {0, "a", {0, 1, 2, 3, 4, 5}}), 0).core_share, 1);
}

TEST(Binding, ThereIsAHintOnlyIfTheRanksCouldUseTheIdleCores) {
  const auto hint = [](const std::vector<std::vector<int>>& masks, CpuAllocation cpus) {
    std::vector<Placement> places{{0, "fine", {0, 1}, {cpus.launcher, 2}}};
    for (const std::vector<int>& mask : masks) places.push_back({1, "b", mask, cpus});
    return find_binding_hint(places);
  };
  EXPECT_TRUE(mentions(hint({{0}, {1}}, {Launcher::mpirun, 8}),
                       {"on b to 2 of the job's 8", "--bind-to none"}));
  EXPECT_TRUE(mentions(hint({{0}, {1}}, {Launcher::srun, 8}), {"--cpus-per-task=4"}));
  EXPECT_NE(hint({{0}, {0}}, {Launcher::mpirun, 2}), "");
  EXPECT_EQ(hint({{0}, {1}}, {Launcher::mpirun, 3}), "");
  EXPECT_EQ(hint({{0}}, {}), "");
}

}  // namespace
}  // namespace roundel::testing
