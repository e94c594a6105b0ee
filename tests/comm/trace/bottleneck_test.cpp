// The bottleneck analysis, on made-up figures.
#include <gtest/gtest.h>

#include <random>

#include "roundel/roundel.hpp"
#include "support/text_checks.hpp"
#include "train/metrics/summary.hpp"

namespace roundel::testing {
namespace {

/// Four ranks with steps of about 100 ms, nearly all of it computation.
class Verdicts : public ::testing::Test {
 protected:
  Verdicts() {
    RankFigures rank;
    rank.steps = 200;
    rank.steady = {.data = 0.001, .compute = 0.092, .exchange = 0.004, .update = 0.003};
    rank.bytes = 10e6;
    rank.busy_cores = 1;
    job = {.ranks = std::vector(4, rank),
           .hosts = {"a", "a", "b", "b"},
           .nodes = 2,
           .binding_hint = ""};
    flags.batch_size = 32;
  }

  void set_all(double PhaseTimes::*phase, double seconds) {
    for (RankFigures& rank : job.ranks) rank.steady.*phase = seconds;
  }

  /// First makes every rank wait for the slowest.
  Verdict verdict() {
    double longest = 0;
    for (const RankFigures& rank : job.ranks) longest = std::max(longest, rank.steady.total());
    for (RankFigures& rank : job.ranks) rank.steady.wait += longest - rank.steady.total();
    return find_bottleneck(job, train::remedies_for(flags, settings, task_data), run_queue_wait);
  }

  void expect(Limit limit, const std::vector<int>& ranks, const char* finding, const char* advice) {
    const Verdict found = verdict();
    EXPECT_STREQ(to_string(found.limit), to_string(limit)) << found.text;
    EXPECT_EQ(found.ranks, ranks);
    EXPECT_TRUE(mentions(found.text, {finding, advice}));
  }

  bool says(const char* words) { return verdict().text.find(words) != std::string::npos; }

  JobFigures job;
  std::vector<double> run_queue_wait;
  train::Flags flags;
  train::Settings settings;
  train::TaskData task_data;
};

TEST_F(Verdicts, NoiseIsBlamedOnNothing) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> unit;
  for (int trial = 0; trial < 500; ++trial) {
    for (RankFigures& rank : job.ranks) {
      rank.steady = {0.008 * unit(random), 0.085 + 0.015 * unit(random), 0.012 * unit(random),
                     0.01 * unit(random), 0.002 + 0.004 * unit(random)};
    }
    ASSERT_EQ(verdict().limit, Limit::none) << verdict().text;
  }
}

TEST_F(Verdicts, RanksThatAreLateInTurnAreNoSlowRank) {
  set_all(&PhaseTimes::wait, 0.1);
  expect(Limit::none, {}, "wait 50%", "larger batch");
}

TEST_F(Verdicts, FewStepsAreNotJudged) {
  job.ranks[3].steady.compute = 1;
  job.ranks[1].steps = 9;
  expect(Limit::unknown, {}, "9 after the warm-up", "at least 10");
}

TEST_F(Verdicts, ASlowRankIsNamedWithItsHost) {
  job.ranks[2].steady.compute = 0.197;
  expect(Limit::slow_rank, {2},
         "rank 2 (b), which computes for 200.0 ms a step against their 95.0 ms", "leave it out");
}

TEST_F(Verdicts, ASlowHostIsNamedWithItsRanks) {
  job.ranks[2].steady.compute = 0.15;
  job.ranks[3].steady.compute = 0.14;
  expect(Limit::slow_rank, {2, 3}, "ranks 2-3 (b)", "leave them out");
}

TEST_F(Verdicts, TheLoaderOfOneRankOrOfAll) {
  job.ranks[1].steady.data = 0.05;
  expect(Limit::loader, {1}, "too slow on rank 1 (a)", "Check the disk");
  set_all(&PhaseTimes::data, 0.05);
  set_all(&PhaseTimes::wait, 0);
  expect(Limit::loader, {0, 1, 2, 3}, "too slow: a step waits up to 50.0 ms", "local disk");
}

TEST_F(Verdicts, ALoaderThatASlowerRankHidesIsNotTheLimit) {
  job.ranks[1].steady.data = 0.1;
  job.ranks[2].steady.compute = 0.2;
  expect(Limit::slow_rank, {2}, "rank 2 (b)", "another process");
}

TEST_F(Verdicts, TheLinkComesWithItsRate) {
  set_all(&PhaseTimes::exchange, 0.06);
  for (RankFigures& rank : job.ranks) rank.transfer = 0.125;
  job.ranks[0].transfer = 0.5;
  expect(Limit::link, {}, "10.00 MB at 80.0 MB/s",
         "(--compress bf16, --compress powersgd), send less often (--accumulate)");
  job.on_gpus = true;
  for (RankFigures& rank : job.ranks) rank.transfer = 0.0001;
  expect(Limit::link, {}, "at no more than 167 MB/s", "--compress");
}

TEST_F(Verdicts, OneNodeHasNoLinkToBlame) {
  job.nodes = 1;
  set_all(&PhaseTimes::exchange, 0.06);
  flags.batch_size.reset();
  expect(Limit::small_batch, {}, "the exchange takes 38%", "--batch-size");
  EXPECT_EQ(verdict().text.find("--shard-optimizer"), std::string::npos);
}

TEST_F(Verdicts, LatencyIsNotCuredBySendingLess) {
  for (RankFigures& rank : job.ranks) rank.steady = {.compute = 0.0004, .exchange = 0.0004};
  expect(Limit::small_batch, {}, "the exchange takes 50%", "--accumulate");
}

TEST_F(Verdicts, ALongUpdateCanBeSharedOnlyAmongSeveralRanks) {
  set_all(&PhaseTimes::update, 0.1);
  expect(Limit::small_batch, {}, "the update 51%", "--shard-optimizer");
  job.ranks.resize(1);
  job.hosts.resize(1);
  expect(Limit::small_batch, {}, "the update 51%", "--accumulate).");
}

TEST_F(Verdicts, SharedCoresCountOnlyIfTheyAreBusy) {
  for (RankFigures& rank : job.ranks) {
    rank.core_share = 0.5;
    rank.busy_cores = 0.05;
  }
  expect(Limit::none, {}, "92% of a step", "nothing to change");
  for (RankFigures& rank : job.ranks) rank.busy_cores = 0.48;
  job.ranks[0].steady.compute = 0.3;
  expect(Limit::cores, {0, 1, 2, 3}, "0.5 of a core", "no more ranks on a host than it has cores");
}

TEST_F(Verdicts, RanksThatQueueForTheirCoresAreToldWhatTheyGot) {
  run_queue_wait = {0.8, 0.8, 0.8, 0.8};
  expect(Limit::none, {}, "limit on speed", "nothing to change");  // Their own threads compete.
  for (RankFigures& rank : job.ranks) rank.busy_cores = 0.15;
  expect(Limit::cores, {0, 1, 2, 3}, "15% of a core", "other programs");
  run_queue_wait = {0, 0, 0.8, 0};
  job.ranks[2].steady.compute = 0.6;
  expect(Limit::cores, {2}, "rank 2 (b) got 15% of a core", "CPU quota");
  run_queue_wait.pop_back();
  EXPECT_THROW(verdict(), UsageError);
}

TEST_F(Verdicts, RanksThatSleepAsTheyComputeAreToldWhatTheyGot) {
  for (RankFigures& rank : job.ranks) rank.busy_cores = 0.15;
  expect(Limit::none, {}, "only 15% of a core", "swapping");
}

TEST_F(Verdicts, NoFlagIsAdvisedThatIsOnOrWouldBeRefused) {
  flags.accumulate = settings.micro_batches = 2;
  for (const train::ExchangeMethod& method :
       {train::ExchangeMethod{.compression = Compression::powersgd},
        {.compression = Compression::bfloat16, .zero_stage = 1},
        {.adasum = true},
        {.local_steps = 4}}) {
    settings.exchange = method;
    for (const auto phase : {&PhaseTimes::exchange, &PhaseTimes::update}) {
      for (RankFigures& rank : job.ranks) rank.steady = {.compute = 0.1};
      set_all(phase, 0.1);
      EXPECT_NE(verdict().limit, Limit::none);
      EXPECT_FALSE(says("--")) << verdict().text;
    }
  }
  settings.exchange = {.zero_stage = 1};
  set_all(&PhaseTimes::exchange, 1);
  EXPECT_TRUE(says("(--compress bf16)")) << verdict().text;
}

TEST_F(Verdicts, DataThatIsNotDecodedIsNotToBePacked) {
  set_all(&PhaseTimes::data, 0.05);
  expect(Limit::loader, {0, 1, 2, 3}, "too slow", "local disk, or give each rank more cores.");
}

TEST_F(Verdicts, ALibrarysUserIsToldOfNoFlagOfTrain) {
  for (const auto phase : {&PhaseTimes::data, &PhaseTimes::exchange, &PhaseTimes::update}) {
    for (RankFigures& rank : job.ranks) rank.steady = {.compute = 0.1};
    set_all(phase, 0.1);
    const Verdict found = find_bottleneck(job);
    EXPECT_NE(found.limit, Limit::none);
    EXPECT_EQ(found.text.find("--"), std::string::npos) << found.text;
  }
}

TEST_F(Verdicts, BindingLimitsOnlyRanksThatComputeOnTheirCores) {
  job.binding_hint = "the rest lie idle. Pass --bind-to none";
  expect(Limit::cores, {}, "lie idle", "--bind-to none");
  job.on_gpus = true;
  expect(Limit::none, {}, "Nothing stands out", "nothing to change");
}

TEST_F(Verdicts, FiguresNeedRanksAndHosts) {
  job.hosts.pop_back();
  EXPECT_TRUE(
      mentions(error_from<UsageError>([&] { find_bottleneck(job); }), {"4 ranks and 3 hosts"}));
  EXPECT_THROW(find_bottleneck({}), UsageError);
}

}  // namespace
}  // namespace roundel::testing
