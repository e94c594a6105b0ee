// Whole jobs on the double: which GPU and path they take, and how they fail.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/launch.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

Finished run(int ranks, const std::string& variables, const std::string& scenario = "train") {
  return run_on_ranks(ranks, from_build("ROUNDEL_TEST_GPU_SCENARIOS") + " " + scenario, variables);
}

void expect_success(const Finished& job, int ranks, const std::string& path, int warnings = 0) {
  EXPECT_EQ(job.status, 0) << job.output;
  EXPECT_EQ(occurrences(job.output, " by " + path), ranks) << job.output;
  EXPECT_EQ(occurrences(job.output, "] warning: "), warnings) << job.output;
}

/// Every rank must have got as far as printing an error that mentions all the parts.
void expect_failure(const Finished& job, int ranks, std::initializer_list<std::string> parts) {
  EXPECT_EQ(job.status, 1) << job.output;
  int failed = 0;
  std::istringstream lines(job.output);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("rank ") || !mentions(line, {": failed: "})) continue;
    EXPECT_TRUE(mentions(line, parts));
    ++failed;
  }
  EXPECT_EQ(failed, ranks) << job.output;
}

/// From the double's trace, which goes on until a process ends.
void expect_to_touch_only(const Finished& job, int rank, int gpu) {
  const std::string touches = "rank " + std::to_string(rank) + " touches GPU ";
  EXPECT_GT(occurrences(job.output, touches), 0) << job.output;
  EXPECT_EQ(occurrences(job.output, touches + std::to_string(gpu)),
            occurrences(job.output, touches))
      << job.output;
}

TEST(GpuChoice, NoThreadTouchesAnotherRanksGpuAtShutdownEither) {
  for (const std::string path : {"nccl", "nccl+mpi", "mpi"}) {
    const Finished job = run(3, "ROUNDEL_TEST_GPU_TRACE=1 ROUNDEL_GPU_PATH=" + path, "threads");
    EXPECT_EQ(job.status, 0) << job.output;
    for (int rank = 0; rank < 3; ++rank) expect_to_touch_only(job, rank, rank);
    EXPECT_GT(occurrences(job.output, "rank 2 touches"), 10) << "the threads were not traced";
  }
}

TEST(GpuChoice, FollowsTheLocalRankAndTheListOfVisibleDevicesAndIsAnnouncedOnce) {
  const Finished job =
      run(4, "ROUNDEL_TEST_GPU_TRACE=1 ROUNDEL_TEST_PAIRS=1 CUDA_VISIBLE_DEVICES=6,4");
  expect_success(job, 4, "nccl alone");
  for (int rank = 0; rank < 4; ++rank) expect_to_touch_only(job, rank, rank % 2 == 0 ? 6 : 4);
  EXPECT_EQ(occurrences(job.output, "GPU path nccl"), 1) << job.output;
  EXPECT_EQ(occurrences(job.output, "--gpu-bind"), 0) << job.output;
}

TEST(GpuChoice, WhenEachTaskSeesOneDeviceThatIsUsedWithOneHint) {
  const Finished job = run(3, "ROUNDEL_TEST_GPU_TRACE=1 ROUNDEL_TEST_BIND=1");
  expect_success(job, 3, "nccl alone");
  EXPECT_EQ(occurrences(job.output, "done on device 0"), 3) << job.output;
  EXPECT_EQ(occurrences(job.output, "--gpu-bind=none"), 1) << job.output;
  for (int rank = 0; rank < 3; ++rank) expect_to_touch_only(job, rank, rank);
}

TEST(GpuChoice, TwoRanksOnOneGpuIsAnErrorUnlessSharingIsAllowed) {
  expect_failure(run(3, "ROUNDEL_TEST_GPUS=2"), 3, {"would share one GPU", "ROUNDEL_SHARE_GPUS"});
  const std::string shared = "ROUNDEL_TEST_GPUS=1 ROUNDEL_SHARE_GPUS=true";
  expect_success(run(2, shared), 2, "mpi alone");
  expect_failure(run(2, shared + " ROUNDEL_GPU_PATH=nccl"), 2, {"Duplicate GPU"});
  const std::string as_own_host = "sh -c 'NCCL_HOSTID=$OMPI_COMM_WORLD_RANK exec " +
                                  from_build("ROUNDEL_TEST_GPU_SCENARIOS") + " train'";
  expect_success(run_on_ranks(2, as_own_host, shared + " ROUNDEL_GPU_PATH=nccl"), 2, "nccl alone");
}

TEST(GpuChoice, WithoutAUsableGpuCudaIsAnErrorAndAutomaticTakesTheHost) {
  expect_failure(run(2, "ROUNDEL_TEST_GPU_DRIVER=none"), 2, {"no NVIDIA driver"});
  expect_failure(run(1, "ROUNDEL_TEST_GPU_DRIVER=old"), 1, {"this build needs CUDA"});
  expect_failure(run(1, "ROUNDEL_TEST_GPUS=0"), 1, {"no GPU is visible"});
  const Finished job = run(2, "ROUNDEL_TEST_GPU_DRIVER=none ROUNDEL_TEST_AUTO_DEVICE=1");
  expect_success(job, 2, "no path");
  EXPECT_EQ(occurrences(job.output, "using the CPU"), 1) << job.output;
}

TEST(GpuChoice, ACardThatTheBuildHasNoCodeForIsRefusedAtOnceWithWhatToBuild) {
  const std::string card = "ROUNDEL_TEST_GPU_HAS_CODE=0 ROUNDEL_TEST_GPU_GENERATION=7";
  expect_failure(run(2, card), 2, {"compute capability 7.0", "-Dgpu_architectures=70", "CUDA 12"});
  expect_success(run(2, card + " ROUNDEL_TEST_AUTO_DEVICE=1"), 2, "no path", /*warnings=*/1);
}

TEST(GpuSums, NvlsIsExcludedUnlessTheOptionsOrTheUsersNcclAlgoAllowIt) {
  const auto expect = [](const std::string& variables, const char* scenario, const char* outcome) {
    const Finished job = run(3, "ROUNDEL_TEST_GPU_GENERATION=9 " + variables, scenario);
    expect_success(job, 3, std::string("nccl alone; ") + outcome);
  };
  expect("", "sums", "sums repeat; NCCL_ALGO is unset");
  expect("", "sums_in_any_order", "sums vary");
  expect("NCCL_ALGO=Ring,NVLS", "sums", "sums vary; NCCL_ALGO is Ring,NVLS");
  const std::string file = ::testing::TempDir() + "nccl-" + std::to_string(getpid()) + ".conf";
  std::ofstream(file) << "NCCL_ALGO=Tree,NVLS\n";
  expect("NCCL_CONF_FILE=" + file, "sums", "sums vary; NCCL_ALGO is Tree,NVLS");
  std::filesystem::remove(file);
}

TEST(GpuSums, ExcludingNvlsLeavesTheEnvironmentReadableByOtherThreads) {
  expect_success(run(1, "", "environment"), 1, "nccl alone");
}

TEST(GpuMemory, AnIdleContextLeavesTheGpuAloneAndLaterWorkFreesItsStaleCache) {
  expect_success(run(1, "", "idle"), 1, "nccl alone");
  expect_success(run(1, "ROUNDEL_TEST_GPU_CONTEXT_EVENTS=0", "idle"), 1, "nccl alone");
}

TEST(GpuMemory, AnAbandonedDeviceLeavesTheCacheWorkingForTheOthers) {
  expect_success(run(1, "", "abandoned"), 1, "nccl alone");
}

TEST(GpuMemory, ADriverWithoutEventsForAWholeContextWillDo) {
  const Finished job =
      run_on_ranks(2,
                   from_build("ROUNDEL_TEST_DOUBLE_CONFORMANCE") +
                       " --gtest_color=no --gtest_filter='*.Scratch*:*.Allgather*/NcclOneNode'",
                   "ROUNDEL_TEST_GPU_CONTEXT_EVENTS=0");
  EXPECT_EQ(job.status, 0) << job.output;
  EXPECT_TRUE(mentions(job.output, {"[  PASSED  ] 2 tests"}));
}

TEST(GpuChoice, IfOneRankHasNoGpuAllTakeTheHostWithOneWarning) {
  const Finished job = run(3, "ROUNDEL_TEST_GPUS=2 ROUNDEL_TEST_BIND=1 ROUNDEL_TEST_AUTO_DEVICE=1");
  expect_success(job, 3, "no path", /*warnings=*/1);
  EXPECT_TRUE(mentions(job.output, {"rank 2", "CUDA_VISIBLE_DEVICES=\"2\""}));
}

TEST(GpuChoice, TheSuiteForRealGpusFailsWhereThereIsNone) {
  const Finished job =
      run_on_ranks(1, from_build("ROUNDEL_TEST_GPU_CONFORMANCE"), "CUDA_VISIBLE_DEVICES=");
  EXPECT_EQ(job.status, 1);
  EXPECT_TRUE(mentions(job.output, {"cannot use CUDA"}));
}

TEST(GpuFaults, AnNcclThatFailsToStartOnOneRankIsLeftWithOneWarningUnlessForced) {
  const std::string fault = "ROUNDEL_TEST_NCCL_FAULT_RANK=1 ROUNDEL_TEST_NCCL_FAULT=";
  const Finished job = run(3, fault + "init");
  expect_success(job, 3, "mpi alone", /*warnings=*/1);
  EXPECT_TRUE(mentions(job.output, {"rank 1", "injected failure"}));
  expect_success(run(4, fault + "first_init ROUNDEL_TEST_PAIRS=1"), 4, "nccl and mpi", 1);
  expect_failure(run(3, fault + "init ROUNDEL_GPU_PATH=nccl"), 3,
                 {"injected failure", "ROUNDEL_GPU_PATH"});
}

TEST(GpuFaults, AnNcclThatNeverConnectsIsLeftAtTheTimeout) {
  expect_success(run(2, "ROUNDEL_TEST_NCCL_FAULT=init_hang ROUNDEL_TIMEOUT=2s"), 2, "mpi alone", 1);
}

TEST(GpuFaults, AnNcclThatCarriesAFloatButNotABucketIsLeftAtStartUp) {
  const Finished job = run(2, "ROUNDEL_TEST_NCCL_FAULT=large ROUNDEL_FUSION_THRESHOLD=2MiB");
  expect_success(job, 2, "mpi alone", /*warnings=*/1);
  EXPECT_TRUE(mentions(job.output, {"failure to connect the rings"}));
}

/// The first three launches are the start-up trial's.
std::string midway(const std::string& fault) {
  return "ROUNDEL_TEST_NCCL_FAULT_RANK=1 ROUNDEL_TEST_NCCL_FAULT_AFTER=6 ROUNDEL_TEST_NCCL_FAULT=" +
         fault;
}

TEST(GpuFaults, AnNcclErrorEndsEveryRankWithAMessage) {
  const auto expect_reported = [](const Finished& job, int ranks) {
    expect_failure(job, ranks, {"NCCL"});
    EXPECT_TRUE(mentions(job.output, {"injected network error"}));
  };
  for (const char* scenario : {"train", "train_on_stream", "gathers"}) {
    expect_reported(run(3, midway("error"), scenario), 3);
  }
  expect_reported(run(4, midway("error") + " ROUNDEL_TEST_PAIRS=1 ROUNDEL_GPU_PATH=nccl+mpi"), 4);
}

TEST(GpuFaults, AnNcclHangEndsEveryRankWithAMessage) {
  // The first rank to give up aborts NCCL, and a peer may see that before it hears why.
  const auto expect_reported = [](const Finished& job, int ranks) {
    expect_failure(job, ranks, {" reports: "});
    EXPECT_TRUE(mentions(job.output, {"gave up (ROUNDEL_TIMEOUT)"}));
  };
  const std::string hang = midway("hang") + " ROUNDEL_TIMEOUT=2s";
  expect_reported(run(3, hang, "train_on_stream"), 3);
  expect_reported(run(4, hang + " ROUNDEL_TEST_PAIRS=1 ROUNDEL_GPU_PATH=nccl+mpi"), 4);
}

// Of six ranks, rank 3 is not a neighbour of rank 0.
TEST(GpuFaults, EveryRankHasTheNoticeBeforeNcclIsAborted) {
  const Finished job = run(6, "ROUNDEL_HEARTBEATS=false", "aborts");
  expect_failure(job, 6, {"aborted: the disk is on fire"});
  EXPECT_TRUE(mentions(job.output, {"rank 3 was told in time"}));
}

TEST(GpuFaults, ACallToNcclThatNeverReturnsIsReportedByTheWatchdog) {
  const Finished job =
      run(2, "ROUNDEL_TEST_NCCL_FAULT=stuck ROUNDEL_TEST_NCCL_FAULT_AFTER=6 ROUNDEL_DEAD_AFTER=2s",
          "train_until_told");
  EXPECT_EQ(job.status, 4) << job.output;
  EXPECT_TRUE(
      mentions(job.output, {"stuck for 2 s", "NCCL", "last launched #", "gradient bucket"}));
}

TEST(GpuFaults, WithoutAHandlerACallThatIsStuckInNcclThrows) {
  const Finished job =
      run(2, "ROUNDEL_TEST_NCCL_FAULT=stuck ROUNDEL_TEST_NCCL_FAULT_AFTER=6 ROUNDEL_DEAD_AFTER=2s");
  EXPECT_EQ(job.status, 1) << job.output;
  EXPECT_TRUE(mentions(job.output, {"failed: its engine has been stuck"}));
}

TEST(GpuFaults, AnAbortThatIsStuckBehindAnotherCallToNcclIsLeftBehind) {
  const Finished job = run(1, "ROUNDEL_DEAD_AFTER=2s", "stuck_check");
  expect_failure(job, 1, {"a call to MPI or NCCL has been stuck"});
  EXPECT_TRUE(mentions(job.output, {"work on the GPU could not be stopped"}));
}

TEST(GpuDoctor, ShowsEachRanksGpuAndThePathAndFindsSharing) {
  const std::string doctor = from_build("ROUNDEL_TEST_DOUBLE_DOCTOR");
  const std::string sound = run_on_ranks(2, doctor, "ROUNDEL_TEST_GPUS=2").output;
  EXPECT_TRUE(mentions(sound, {" 0 of 2: ", " 1 of 2: ", "GPU path nccl: "}));
  EXPECT_EQ(occurrences(sound, "share GPUs"), 0) << sound;
  const Finished shared = run_on_ranks(2, doctor, "ROUNDEL_TEST_GPUS=1");
  EXPECT_EQ(shared.status, 1);
  EXPECT_TRUE(mentions(shared.output, {"fault: ranks 0-1", "share GPUs"}));
}

TEST(GpuFaults, RunningOutOfMemorySaysHowMuchWasNeededAndWhatToDo) {
  expect_failure(run(2, "ROUNDEL_TEST_GPU_MEMORY=50000000", "oversized"), 2,
                 {"out of memory on GPU", "more are needed", "smaller batch"});
}

}  // namespace
}  // namespace roundel::testing
