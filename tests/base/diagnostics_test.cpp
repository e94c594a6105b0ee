#include <gtest/gtest.h>

#include <future>

#include "comm/health/activity_record.hpp"
#include "comm/health/binding.hpp"
#include "comm/health/engine_watchdog.hpp"
#include "comm/health/findings.hpp"
#include "roundel/errors.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

TEST(ActivityRecord, TellsWhatWasLaunchedFromWhatHasCompleted) {
  ActivityRecord record;
  EXPECT_EQ(record.summary(), "last launched and completed nothing");
  const ActivityRecord::Transfer first = record.launch({"a", {protocol::Kind::allreduce}}, 3);
  record.launch({"", {protocol::Kind::barrier}}, 1);
  record.complete(first);
  EXPECT_EQ(record.summary(),
            "last launched #2 unnamed barrier, last completed #1 allreduce \"a\" and 2 more");
  EXPECT_EQ(record.read().launched, 2);
  EXPECT_EQ(record.read().completed, 1);
}

TEST(EngineWatchdog, ReportsAStuckEngineFromItsOwnThreadAndThatSticks) {
  std::promise<Failure> told;
  Options options;
  options.dead_after = std::chrono::milliseconds(100);
  options.on_failure = [&](const Failure& failure) { told.set_value(failure); };
  const Log log(0, LogLevel::off);
  const ActivityRecord record;
  EngineWatchdog watchdog(0, options, log, record);
  watchdog.begin({"rank 0 (a)", /*heartbeats=*/true, /*has_peers=*/true, /*has_gpu=*/true});
  EXPECT_TRUE(mentions(told.get_future().get().message, {"rank 0 (a)", "stuck", "NCCL"}));
  watchdog.pulse();
  EXPECT_THROW(watchdog.throw_if_stuck(), CommunicationError);
}

TEST(Findings, AHostIsLostOnlyIfAllItsRanksAreSilent) {
  const std::vector<std::string> hosts{"a", "a", "b", "b", "c"};
  EXPECT_TRUE(find_lost_hosts({1, 2}, hosts).empty());
  EXPECT_EQ(find_lost_hosts({1, 2, 3}, hosts), std::vector<std::string>{"b"});
  EXPECT_TRUE(mentions(explain_silence({2, 3}, 0, hosts), {"Lost host b"}));
  EXPECT_TRUE(mentions(explain_silence({2, 3, 4}, 0, hosts), {"a itself"}));
  EXPECT_TRUE(mentions(explain_silence({}, 0, hosts), {"Every rank answers"}));
}

TEST(Findings, ThousandsOfAnswersTakeAFewLinesWithTheOddOneFirst) {
  std::vector<std::string> hosts;
  std::vector<std::string> answers;
  for (int rank = 0; rank < 4096; ++rank) {
    hosts.push_back("n" + std::to_string(rank / 8));
    answers.push_back("at " + std::to_string(rank % 100));
  }
  answers[4000] = "elsewhere";
  const std::string text = describe_answers(answers, hosts);
  EXPECT_TRUE(text.starts_with("  rank 4000 (n500): elsewhere\n")) << text;
  EXPECT_LT(occurrences(text, "\n"), 10);
  EXPECT_LT(text.size(), 2000);
}

TEST(Binding, ThereIsAHintOnlyIfTheRanksCouldUseTheIdleCores) {
  const auto hint = [](const std::vector<std::vector<int>>& masks, Allowance allowance) {
    std::vector<Placement> places{{0, "fine", {0, 1}, {allowance.launcher, 2}}};
    for (const std::vector<int>& mask : masks) places.push_back({1, "b", mask, allowance});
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
