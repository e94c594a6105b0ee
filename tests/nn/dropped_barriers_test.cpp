// Removes each barrier of the trainer's kernels in turn, and expects the kernels' tests to notice.
#include <gtest/gtest.h>

#include <sstream>
#include <vector>

#include "support/launch.hpp"

namespace roundel::testing {
namespace {

Finished run_loss_test(const std::string& variables) {
  return run_shell(variables + " " + from_build("ROUNDEL_TEST_KERNELS") +
                   " --gtest_filter='*.TheLossOfManyClassesMatchesTheReference'");
}

TEST(DroppedBarriers, EveryBarrierOfTheBlockReductionIsNeeded) {
  const Finished intact = run_loss_test("ROUNDEL_TEST_LIST_BARRIERS=1");
  ASSERT_EQ(intact.status, 0) << intact.output;
  std::vector<std::string> barriers;
  std::istringstream words(intact.output);
  for (std::string word; words >> word;) {
    if (word == "barrier" && words >> word) barriers.push_back(word);
  }
  // One follows the writes to shared memory, and one follows the reads.
  ASSERT_EQ(barriers.size(), 2U) << intact.output;
  for (const std::string& barrier : barriers) {
    EXPECT_TRUE(barrier.starts_with("block_reduce.cuh:")) << barrier;
    const Finished broken = run_loss_test("ROUNDEL_TEST_DROP_BARRIER=" + barrier);
    EXPECT_EQ(broken.status, 1) << barrier << '\n' << broken.output;
  }
}

}  // namespace
}  // namespace roundel::testing
