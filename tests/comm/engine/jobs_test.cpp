#include <gtest/gtest.h>
#include <mpi.h>

#include <csignal>

#include "roundel/bench/bench.hpp"
#include "support/launch.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

#ifdef MPICH
constexpr bool is_mpich = true;
#else
constexpr bool is_mpich = false;
#endif

Finished run_scenario(int ranks, const std::string& name, const std::string& variables = "") {
  Finished job = run_on_ranks(ranks, from_build("ROUNDEL_TEST_SCENARIOS") + " " + name, variables);
  // Its launcher reports the signal with which it ended the ranks that a failure left.
  if (is_mpich && job.status == SIGKILL) job.status = 1;
  return job;
}

Finished run_tool(int ranks, const std::string& arguments, const std::string& variables = "") {
  return run_on_ranks(ranks, from_build("ROUNDEL_TEST_TOOL") + " " + arguments, variables);
}

/// How many ranks caught an error that reports this; the log has it too.
int errors_thrown(const Finished& job, const std::string& cause) {
  return occurrences(job.output, "reports: " + cause) - occurrences(job.output, "] error: rank");
}

void expect_success(const Finished& job, int ranks) {
  EXPECT_EQ(job.status, 0) << job.output;
  EXPECT_EQ(occurrences(job.output, ": done"), ranks) << job.output;
}

TEST(Jobs, CrossedWaitsShowBothNamesAndThenFailEveryRank) {
  const Finished job = run_scenario(3, "crossed", "ROUNDEL_STALL_WARNING=300ms ROUNDEL_TIMEOUT=2s");
  EXPECT_EQ(job.status, 1);
  EXPECT_EQ(occurrences(job.output, "roundel rank 0] warning: "), 1) << job.output;
  EXPECT_TRUE(mentions(job.output, {"to submit allreduce \"a\"", "to submit allreduce \"b\""}));
  EXPECT_EQ(errors_thrown(job, "gave up after 2 s (ROUNDEL_TIMEOUT)"), 3) << job.output;
  EXPECT_TRUE(mentions(job.output, {"ranks 0-1: last launched and completed #1 allreduce \"g\", "
                                    "while waiting for allreduce \"a\""}));
}

TEST(Jobs, ASlowRankIsNamedOnceAndIsNotTakenForDead) {
  const Finished job = run_scenario(
      3, "slow", "ROUNDEL_TEST_PAIRS=1 ROUNDEL_STALL_WARNING=500ms ROUNDEL_DEAD_AFTER=1s");
  expect_success(job, 3);
  EXPECT_EQ(occurrences(job.output, "rank 2 (node1) to submit allreduce \"g\""), 1) << job.output;
}

TEST(Jobs, WithoutThreadsThereIsOneNoteAndASlowRankIsStillNamed) {
  const Finished job = run_scenario(
      2, "slow", "ROUNDEL_TEST_THREADLESS=1 ROUNDEL_STALL_WARNING=500ms ROUNDEL_DEAD_AFTER=1s");
  expect_success(job, 2);
  EXPECT_EQ(occurrences(job.output, "do not overlap"), 1) << job.output;
  EXPECT_EQ(occurrences(job.output, "no answer from rank 1"), 1) << job.output;
}

TEST(Jobs, WithoutHeartbeatsASlowNodeAmongThreeIsNamedOnce) {
  const Finished job = run_scenario(
      5, "slow", "ROUNDEL_TEST_PAIRS=1 ROUNDEL_HEARTBEATS=false ROUNDEL_STALL_WARNING=500ms");
  expect_success(job, 5);
  EXPECT_EQ(occurrences(job.output, "] warning: "), 1) << job.output;
  EXPECT_TRUE(mentions(job.output, {"no answer from rank 4 (node2)", "allreduce \"g\""}));
}

TEST(Jobs, AFrozenRankIsNamedOnEveryOtherRank) {
  const Finished job = run_scenario(4, "frozen", "ROUNDEL_TEST_PAIRS=1 ROUNDEL_DEAD_AFTER=1s");
  EXPECT_EQ(job.status, 1);
  EXPECT_EQ(errors_thrown(job, "no answer from rank 3 (node1)"), 3) << job.output;
}

// Of twelve ranks, some are not neighbours of rank 0, and rank 6 is the parent of rank 7.
TEST(Jobs, AFrozenInnerRankHidesNothingAndIsNamedAlone) {
  const Finished job =
      run_scenario(12, "'frozen inner rank'", "ROUNDEL_TEST_PAIRS=1 ROUNDEL_DEAD_AFTER=2s");
  EXPECT_EQ(job.status, 1);
  EXPECT_EQ(errors_thrown(job, "no answer from rank 6 (node3) for"), 11) << job.output;
  EXPECT_EQ(occurrences(job.output, "reports: no answer"), 12) << job.output;
  EXPECT_TRUE(mentions(job.output, {"rank 6 (node3): no answer"}));
}

TEST(Jobs, AnAbortGetsPastAFrozenRank) {
  const Finished job = run_scenario(12, "'aborts past a frozen rank'", "ROUNDEL_TEST_PAIRS=1");
  EXPECT_EQ(occurrences(job.output, "aborted: the disk is on fire"), 11) << job.output;
}

TEST(Jobs, AnErrorOnAllRanksAtOnceBlamesNoRankForSilence) {
  const Finished job =
      run_scenario(12, "'every recv is late'",
                   "HOROVOD_STALL_CHECK_TIME_SECONDS=1 HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=1");
  EXPECT_EQ(errors_thrown(job, "gave up after 1 s"), 12) << job.output;
  EXPECT_TRUE(mentions(job.output, {"ranks 0-11: last launched"}));
  EXPECT_EQ(occurrences(job.output, "no answer"), 0) << job.output;
}

// Rank 17 is the first that does not talk to a subset's leader itself.
TEST(Jobs, ManyRanksAgreeOnSubsetsMetricsAndReplicas) {
  const Finished job = run_scenario(18, "meets");
  expect_success(job, 18);
  EXPECT_EQ(occurrences(job.output, "ranks 1 and 17 disagree on a subset"), 18) << job.output;
  EXPECT_EQ(occurrences(job.output, "4 means, with 8.5 and 9.5"), 18) << job.output;
  EXPECT_EQ(occurrences(job.output, "18 own names in few steps, with 17"), 18) << job.output;
  EXPECT_EQ(occurrences(job.output, "among the first 16 of 18 versions"), 18) << job.output;
}

TEST(Jobs, ASilentNodeAmongThreeIsNamedToProgramsThatAreBusy) {
  const Finished job =
      run_scenario(5, "'is told of a frozen rank'", "ROUNDEL_TEST_PAIRS=1 ROUNDEL_DEAD_AFTER=1s");
  EXPECT_EQ(job.status, 1);
  EXPECT_EQ(errors_thrown(job, "no answer from rank 4 (node2)"), 4) << job.output;
  EXPECT_EQ(occurrences(job.output, ", lost node2, after allreduce \"g\""), 4) << job.output;
  EXPECT_EQ(occurrences(job.output, "told by itself"), 1) << job.output;
  EXPECT_EQ(occurrences(job.output, "] error: rank"), 1) << job.output;
}

TEST(Jobs, ALateSenderIsNamedOnceAndThenTimesOut) {
  const Finished job =
      run_scenario(2, "'late sender'", "ROUNDEL_STALL_WARNING=200ms ROUNDEL_TIMEOUT=700ms");
  EXPECT_EQ(job.status, 1);
  EXPECT_EQ(occurrences(job.output, "] warning: waited"), 1) << job.output;
  EXPECT_TRUE(mentions(
      job.output, {"(ROUNDEL_TIMEOUT): waited", "for rank 1", "to send a message with tag 7"}));
}

TEST(Jobs, AFrozenSenderIsNamed) {
  const Finished job =
      run_scenario(3, "'frozen sender'", "ROUNDEL_TEST_PAIRS=1 ROUNDEL_DEAD_AFTER=1s");
  EXPECT_EQ(job.status, 1);
  EXPECT_EQ(errors_thrown(job, "no answer from rank 2 (node1)"), 2) << job.output;
}

TEST(Jobs, AForkedChildThatExitsOrMeddlesLeavesItsParentAlone) {
  expect_success(run_scenario(3, "forks"), 3);
}

TEST(Jobs, ARankThatThrowsOrExitsEndsAJobWhoseRankZeroSleeps) {
  for (const char* name : {"'throws past a sleeper'", "'exits past a sleeper'"}) {
    const Finished job = run_scenario(2, name);
    EXPECT_TRUE(job.status == 1 || job.status == 3) << job.status;
    EXPECT_TRUE(job.output.starts_with("rank 1: the disk is on fire")) << job.output;
  }
}

TEST(Jobs, AJobThatIsSuspendedPastItsLimitsGoesOn) {
  expect_success(run_scenario(2, "suspended", "ROUNDEL_TIMEOUT=2.8s ROUNDEL_DEAD_AFTER=2.8s"), 2);
}

TEST(Jobs, AnExceptionOnOneRankReachesTheOthers) {
  const Finished job = run_scenario(3, "throws", "ROUNDEL_TEST_PAIRS=1");
  EXPECT_EQ(job.status, 1);
  EXPECT_TRUE(mentions(job.output, {"rank 2: the disk is on fire"}));
  EXPECT_EQ(occurrences(job.output, "rank 2 (node1) aborted: an exception"), 2) << job.output;
}

TEST(Jobs, AnAbortGivesItsReasonToEveryRankAndSticks) {
  const Finished job = run_scenario(3, "aborts");
  EXPECT_EQ(job.status, 1);
  EXPECT_EQ(occurrences(job.output, "aborted: the disk is on fire"), 3) << job.output;
}

TEST(Jobs, ARankThatNeverStartsItsContextEndsStartUp) {
  const Finished job = run_scenario(2, "absent", "ROUNDEL_TIMEOUT=500ms");
  EXPECT_EQ(job.status, 1);
  EXPECT_TRUE(mentions(job.output, {"ROUNDEL_TIMEOUT", "at start-up"}));
}

TEST(Jobs, TheProgramMayFinaliseMpiBeforeItsContextIsGone) {
  expect_success(run_scenario(3, "finalises"), 3);
}

TEST(Jobs, AnExitWithTheContextOpenClosesItAndDoesNotWaitForAFrozenRank) {
  EXPECT_EQ(run_scenario(2, "exits").status, 0);
  const Finished job = run_scenario(2, "'exits past a frozen rank'", "ROUNDEL_DEAD_AFTER=500ms");
  // The program returns 0 without finalising, which only Open MPI always takes for a failure.
  EXPECT_TRUE(job.status == 1 || (is_mpich && job.status == 0)) << job.status;
  EXPECT_TRUE(mentions(job.output, {"no answer from rank 1"}));
}

TEST(Jobs, RefusedCallsLeaveNoTrace) {
  const Finished job = run_scenario(2, "recovers", "ROUNDEL_TIMEOUT=20s");
  expect_success(job, 2);
  EXPECT_TRUE(mentions(job.output, {"MPI_COMM_NULL", "share memory", "which joined"}));
}

TEST(Jobs, AMisspeltSettingIsPointedOutOnce) {
  const Finished job = run_scenario(3, "finalises", "ROUNDEL_TIMEOT=1s");
  EXPECT_EQ(occurrences(job.output, "nearest is ROUNDEL_TIMEOUT"), 1) << job.output;
}

TEST(Bench, PrintsOneLineOfJsonACase) {
  for (const char* memory : {"", " --own-buffers --runs 2"}) {
    const Finished job = run_tool(3, std::string("bench 4096 cnn 5x12000 --json") + memory);
    EXPECT_EQ(job.status, 0);
    EXPECT_EQ(occurrences(job.output, "\n"), 3) << job.output;
    EXPECT_TRUE(mentions(
        job.output, {R"({"case": "4096", "bytes": 4096,)", R"({"case": "cnn", "bytes": 516272,)",
                     R"("microseconds": )", R"("mpi_microseconds": )"}));
  }
}

TEST(Bench, NoticesAWrongSum) {
  class ForgetsTheLastElement final : public tool::Workload {
   public:
    ForgetsTheLastElement() { tensors_.emplace_back(values_.data(), values_.size()); }
    void exchange() override {
      // Rank 0's values plus rank 1's, which are larger by one.
      for (std::size_t i = 0; i + 1 < values_.size(); ++i) values_[i] = 2 * values_[i] + 1;
    }

   private:
    std::vector<float> values_ = std::vector<float>(100);
  } workload;
  workload.fill(/*rank=*/0, /*round=*/3);
  workload.exchange();
  EXPECT_EQ(workload.count_wrong(/*ranks=*/2, /*round=*/3), 1);
}

TEST(Bench, BadInputGivesOneMessageAndStatusTwo) {
  const auto refused = [](const Finished& job, const std::string& cause) {
    EXPECT_EQ(job.status, 2) << job.output;
    EXPECT_EQ(occurrences(job.output, "roundel: error"), 1) << job.output;
    EXPECT_TRUE(mentions(job.output, {cause}));
  };
  refused(run_tool(3, "bench 4096 resnet5"), "\"resnet5\" is neither");
  refused(run_tool(2, "bench 0x16"), "the count must be");
  refused(run_tool(2, "bench 10"), "multiple of 4");
  refused(run_tool(2, "bench 4000000000000000"), "does not fit in memory");
  refused(run_tool(2, "bench 8 --runs 0"), "--runs");
  refused(run_tool(2, "bench 8 --jsn"), "--jsn");
  refused(run_tool(2, "bench 8", "ROUNDEL_FUSION_THRESHOLD=big"), "ROUNDEL_FUSION_THRESHOLD");
  EXPECT_EQ(occurrences(run_tool(3, "bench --help").output, "--own-buffers"), 1);
}

}  // namespace
}  // namespace roundel::testing
