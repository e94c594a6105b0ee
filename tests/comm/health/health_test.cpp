#include <gtest/gtest.h>

#include <future>

#include "comm/health/flight_recorder.hpp"
#include "comm/health/liveness_probe.hpp"
#include "comm/health/watchdog.hpp"
#include "roundel/errors.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

TEST(FlightRecorder, TellsWhatWasLaunchedFromWhatHasCompleted) {
  FlightRecorder recorder;
  EXPECT_EQ(recorder.summary(), "last launched and completed nothing");
  const FlightRecorder::Transfer first = recorder.launch({"a", {protocol::Kind::allreduce}}, 3);
  recorder.launch({"", {protocol::Kind::barrier}}, 1);
  recorder.complete(first);
  EXPECT_EQ(recorder.summary(),
            "last launched #2 unnamed barrier, last completed #1 allreduce \"a\" and 2 more");
  EXPECT_EQ(recorder.read().launched, 2);
  EXPECT_EQ(recorder.read().completed, 1);
}

TEST(EngineWatchdog, ReportsAStuckEngineFromItsOwnThreadAndThatSticks) {
  std::promise<Failure> told;
  Options options;
  options.dead_after = std::chrono::milliseconds(100);
  options.on_failure = [&](const Failure& failure) { told.set_value(failure); };
  const Log log(0, LogLevel::off);
  const FlightRecorder recorder;
  EngineWatchdog watchdog(0, options, log, recorder);
  watchdog.begin({"rank 0 (a)", /*heartbeats=*/true, /*has_peers=*/true, /*has_gpu=*/true});
  EXPECT_TRUE(mentions(told.get_future().get().message, {"rank 0 (a)", "stuck", "NCCL"}));
  watchdog.mark_progress();
  EXPECT_THROW(watchdog.throw_if_stuck(), CommunicationError);
}

TEST(LivenessProbe, AHostIsLostOnlyIfAllItsRanksAreUnresponsive) {
  const std::vector<std::string> hosts{"a", "a", "b", "b", "c"};
  EXPECT_TRUE(find_lost_hosts({1, 2}, hosts).empty());
  EXPECT_EQ(find_lost_hosts({1, 2, 3}, hosts), std::vector<std::string>{"b"});
  EXPECT_TRUE(mentions(explain_unresponsive({2, 3}, 0, hosts), {"Lost host b"}));
  EXPECT_TRUE(mentions(explain_unresponsive({2, 3, 4}, 0, hosts), {"a itself"}));
  EXPECT_TRUE(mentions(explain_unresponsive({}, 0, hosts), {"Every rank answers"}));
}

TEST(LivenessProbe, ThousandsOfRepliesTakeAFewLinesWithTheOddOneFirst) {
  std::vector<std::string> hosts;
  RankGroups replies;
  for (int rank = 0; rank < 4096; ++rank) {
    hosts.push_back("n" + std::to_string(rank / 8));
    replies.add(rank == 4000 ? "elsewhere" : "at " + std::to_string(rank % 100), RankSet::of(rank));
  }
  const std::string text = describe_replies(replies, hosts);
  EXPECT_TRUE(text.starts_with("  rank 4000 (n500): elsewhere\n")) << text;
  EXPECT_LT(occurrences(text, "\n"), 10);
  EXPECT_LT(text.size(), 2000);
}

}  // namespace
}  // namespace roundel::testing
