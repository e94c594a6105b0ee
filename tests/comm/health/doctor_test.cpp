// The doctor's reasoning, on reports of clusters that one machine cannot imitate.
#include "roundel/doctor/doctor.hpp"

#include <gtest/gtest.h>

#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

class Diagnosing : public ::testing::Test {
 protected:
  /// Two hosts, with two ranks and two GPUs each.
  Diagnosing() {
    for (const std::string host : {"a", "a", "b", "b"}) {
      SystemInfo& around = ranks.emplace_back().system;
      around.host = host;
      around.version = "1.0";
      around.mpi_version = "Open MPI v4";
      around.nccl_version = "2.28";
      around.gpus = {{host + "0", "H100"}, {host + "1", "H100"}};
    }
  }

  std::string report() const { return tool::as_text({ranks, {}, tool::diagnose(ranks).findings}); }

  std::vector<tool::RankReport> ranks;
};

TEST_F(Diagnosing, ASoundClusterHasNoFindings) {
  EXPECT_TRUE(tool::diagnose(ranks).findings.empty()) << report();
  EXPECT_TRUE(tool::diagnose(ranks).plan.with_gpus);
}

TEST_F(Diagnosing, MixedVersionsAreNamedAndRoundelsOwnRuleOutATrial) {
  ranks[2].system.nccl_version = ranks[3].system.nccl_version = "2.19";
  ranks[3].system.mpi_version = "Open MPI v5";
  EXPECT_TRUE(tool::diagnose(ranks).plan.is_possible);
  ranks[0].system.version = "0.9";
  EXPECT_FALSE(tool::diagnose(ranks).plan.is_possible);
  EXPECT_TRUE(mentions(report(), {"NCCL's version is 2.28 on ranks 0-1 (a), 2.19 on ranks 2-3 (b)",
                                  "Open MPI v5 on rank 3 (b)", "0.9 on rank 0 (a)", "3 faults"}));
}

TEST_F(Diagnosing, SharedAndMissingGpusAreFaults) {
  ranks[2].system.gpus.pop_back();
  ranks[3].system.gpus.pop_back();
  ranks[0].system.gpus.clear();
  ranks[0].system.why_no_gpu = "no driver";
  EXPECT_FALSE(tool::diagnose(ranks).plan.with_gpus);
  EXPECT_TRUE(mentions(report(), {"fault: ranks 2-3 (b) share GPUs", "ROUNDEL_SHARE_GPUS",
                                  "no GPU for rank 0 (a)", "no driver"}));
}

TEST_F(Diagnosing, OneVisibleGpuForEachTaskIsOnlyANote) {
  ranks[0].system.gpus = {{"a0", "H100"}};
  ranks[1].system.gpus = {{"a1", "H100"}};
  EXPECT_TRUE(mentions(report(), {"note: each rank on a", "--gpu-bind=none", "No faults"}));
}

TEST_F(Diagnosing, ATrialShowsCrowdedCoresSlowLinksAndSlowPaths) {
  tool::Trial trial;
  trial.ranks = {{1, true, 0}, {1, true, 1}, {0.5, false, 0}, {0.5, false, 1}};
  trial.links = {{"a", "b", 1e9}, {"b", "c", 1e8}, {"c", "a", 9e8}};
  trial.gpu_path = "mpi";
  EXPECT_TRUE(mentions(tool::as_text({ranks, trial, tool::diagnose_trial(ranks, {}, trial)}),
                       {"less than a core each for ranks 2-3 (b)", "on b exchange through MPI",
                        "speed: b - c\n", "NCCL_DEBUG=INFO"}));
}

}  // namespace
}  // namespace roundel::testing
