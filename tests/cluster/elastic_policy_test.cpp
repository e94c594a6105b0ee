// How `roundel run` reads lists of hosts and reports of failures, and which hosts it then takes.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "roundel/common/usage_error.hpp"
#include "roundel/run/host_pool.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

using namespace roundel::tool;
using namespace std::chrono_literals;
using Names = std::vector<std::string>;

std::string shown(const HostList& hosts) {
  Names parts;
  for (const auto& [name, slots] : hosts) parts.push_back(fmt::format("{}:{}", name, slots));
  return fmt::format("{}", fmt::join(parts, " "));
}

TEST(HostLists, AreReadAsOtherLaunchersWriteThem) {
  for (const char* text :
       {"a:2\nb:1\n", "a slots=2\nb", "# rack 1\r\n a : 2 # new\r\n\r\nb\r\n", "a\nb\na\n",
        "a\tSlots = 2 max_slots=8\rb max-slots=1", "a:2\nb\nA:2\na\nc:0\n", "a cpu=2\nb count=1"}) {
    EXPECT_EQ(shown(parse_host_list(text, {})), "a:2 b:1") << text;
  }
  EXPECT_EQ(shown(parse_host_list("10.0.0.1\n10.0.0.1\nn-1.lan:2", 4)), "10.0.0.1:4 n-1.lan:2");
  EXPECT_EQ(shown(parse_host_list("# none today\n", {})), "");
}

TEST(HostLists, RefuseWhatIsNotAHostAndNameTheLine) {
  for (const std::string line : {"-oProxyCommand=x",
                                 "a;b",
                                 "$(b)",
                                 "b,c",
                                 "+n1",
                                 "^b",
                                 "me@b",
                                 "n[1-4]",
                                 "b c",
                                 "b 4",
                                 "4",
                                 ":4",
                                 "b:",
                                 "b:-1",
                                 "b:1.5",
                                 "b:2:3",
                                 "b slots=",
                                 "b gpus=2",
                                 "b:9999999999",
                                 "a:3",
                                 "Error: no cluster",
                                 "<html>",
                                 "b\x1b[2J"}) {
    const std::string error = error_from<UsageError>([&] { parse_host_list("a:2\n" + line, {}); });
    EXPECT_TRUE(error.starts_with("line 2, \"")) << line << ": " << error;
    EXPECT_EQ(error.find('\x1b'), std::string::npos);
  }
}

TEST(Mpirun, AProbeKeepsOnlyTheFlagsThatReachAHost) {
  const MpirunCommand mpirun({"env", "A=1", "/bin/mpirun", "--map-by", "ppr:2:socket", "--mca",
                              "plm_rsh_agent", "my ssh", "-x", "B", "--tag-output", "-wdir", "/w",
                              "train", "-n", "--prefix", "p"});
  EXPECT_EQ(fmt::format("{}", fmt::join(mpirun.probe({"a", "b"}, {"true"}), "|")),
            "env|A=1|/bin/mpirun|--mca|plm_rsh_agent|my ssh|-np|1|-H|a:1|-wdir|/w|true|0|:|"
            "-np|1|-H|b:1|-wdir|/w|true|1");
  EXPECT_FALSE(mpirun.numbers_ranks_in_order());
}

TEST(Mpirun, NoArgumentOutgrowsTheKernelsLimit) {
  const HostList hosts(30'000, {"node-00000", 8});
  std::size_t named = 0;
  for (const std::string& word : MpirunCommand({"mpirun", "train"}).job(hosts, {})) {
    EXPECT_LT(word.size(), 128U << 10U);
    named += occurrences(word, "node-00000:8");
  }
  EXPECT_EQ(named, hosts.size());
}

FailureReport report_of(std::string_view errors) {
  FailureReport report;
  for (const char letter : errors) report.read({&letter, 1});
  return report;
}

TEST(Mpirun, ReportsNameTheLostHosts) {
  const std::string sides =
      "error: ending the job without a.lan, b.lan. If the launcher does not return\n"
      "error: ending the job without c.lan. If the launcher does not return\n";
  EXPECT_EQ(report_of(sides.substr(0, sides.find('\n') + 1)).lost_hosts, Names({"a.lan", "b.lan"}));
  EXPECT_EQ(report_of(sides).lost_hosts, Names{"c.lan"});
  EXPECT_EQ(report_of("  HNP daemon   : [[1,0],0] on node login\n"
                      "  Remote daemon: [[1,0],3] on node b\n" +
                      sides)
                .lost_hosts,
            Names{"b"});
}

class Pool : public ::testing::Test {
 protected:
  static ElasticArguments limits(int min_ranks, int max_ranks) {
    ElasticArguments arguments;
    arguments.min_ranks = min_ranks;
    arguments.max_ranks = max_ranks;
    arguments.cooldown_seconds = {10, 35};
    return arguments;
  }
  void list(const char* text) { pool.set_list(parse_host_list(text, {})); }
  /// Each letter is a host. A capital one sees the run's folder.
  void answer(const std::string& hosts) {
    for (const char letter : hosts) {
      const std::string name = data::lower_case({&letter, 1});
      pool.record({name, "node-" + name + ".lan", letter < 'a'}, now);
    }
  }
  std::string launch() {
    pool.record_launch(pool.choose());
    return shown(pool.launched());
  }
  Blame fail(const std::string& errors) { return pool.blame(report_of(errors + "\n"), now); }
  Blame lose(const std::string& host) { return fail("Remote daemon: [[1,0],1] on node " + host); }
  void SetUp() override { list("a:2\nb:2\nc:2"); }

  HostPool pool{limits(3, 6), "login"};
  Clock::time_point now = Clock::time_point() + 1h;
};

TEST_F(Pool, WaitsForTheLeastNumberOfRanksAndSaysWhy) {
  answer("b");
  pool.record({.host = "a", .problem = "no route"}, now);
  EXPECT_EQ(shown(pool.choose()), "");
  EXPECT_TRUE(mentions(pool.describe_wait(now),
                       {"2 of the 3 slots", "a does not answer (no route)", "c has not answered"}));
  EXPECT_EQ(pool.unasked_hosts(now), Names{"c"});
  EXPECT_EQ(pool.silent_hosts(now + 9s), Names{});
  EXPECT_EQ(pool.silent_hosts(now + 10s), Names{"a"});
  answer("c");
  EXPECT_EQ(launch(), "b:2 c:2");
}

TEST_F(Pool, ResizesOnlyToGainRanksOrToGiveSlotsBack) {
  answer("bc");
  launch();
  EXPECT_EQ(pool.reason_to_resize(), "");
  list("a:3\nb:2\nc:2\nd:2");
  answer("a");
  EXPECT_EQ(pool.reason_to_resize(), "there are hosts for 6 ranks");
  EXPECT_EQ(launch(), "b:2 c:2 a:2");
  answer("d");
  EXPECT_EQ(pool.reason_to_resize(), "");
  list("a:1\nb:2\nc:2\nd:2");
  EXPECT_EQ(pool.reason_to_resize(), "a now has only 1 slot");
  list("a:3\nc:2\nd:2");
  EXPECT_EQ(pool.reason_to_resize(), "b is no longer listed");
  EXPECT_EQ(launch(), "c:2 a:3 d:1");
}

TEST_F(Pool, TheCoolDownDoublesUpToItsLimitAndIsForgotten) {
  const auto expect_cooldown = [&](std::chrono::seconds expected) {
    answer("abc");
    EXPECT_EQ(launch(), "a:2 b:2 c:2");
    EXPECT_EQ(lose("node-c").messages,
              Names{fmt::format("c was lost, and is left out for {} s", expected.count())});
    now += expected - 1s;
    answer("c");
    EXPECT_EQ(launch(), "a:2 b:2");
    EXPECT_EQ(pool.unasked_hosts(now), Names{});
    now += 1s;
    EXPECT_EQ(pool.unasked_hosts(now), Names{"c"});
  };
  for (const auto expected : {10s, 20s, 35s, 35s}) expect_cooldown(expected);
  now += 36s;
  expect_cooldown(10s);
}

TEST_F(Pool, OnlyTheFirstLossOfAHostSinceACheckpointIsFree) {
  answer("abc");
  launch();
  EXPECT_TRUE(lose("c").is_free);
  EXPECT_FALSE(lose("c").is_free);
  EXPECT_TRUE(lose("b").is_free);
  EXPECT_FALSE(lose("elsewhere").is_free);
  pool.record_progress();
  EXPECT_TRUE(lose("c").is_free);
}

TEST_F(Pool, AHostIsLeftOutWhenItsRanksFailTwice) {
  answer("abc");
  launch();
  EXPECT_EQ(
      fail("mpirun noticed that process rank 2 with PID 0 on node b exited on signal 9 (Killed).")
          .messages,
      Names{});
  EXPECT_EQ(fail("error: x: cannot read (on rank 4, node-c.lan)").messages, Names{});
  EXPECT_EQ(fail("error: the loss is not finite").messages, Names{});
  const Blame blame = fail("error: rank 3: out of memory\nerror: rank 0: a peer has gone");
  EXPECT_EQ(blame.messages, Names{"b had a rank fail again, and is left out for 10 s"});
  EXPECT_FALSE(blame.is_free);
  EXPECT_EQ(launch(), "a:2 c:2");
}

TEST_F(Pool, AFailureAfterGrowingIsBlamedOnTheNewHost) {
  answer("ab");
  launch();
  EXPECT_FALSE(fail("").blames_new_hosts);
  pool.record_progress();
  answer("c");
  launch();
  EXPECT_FALSE(fail("error: rank 0: out of memory").blames_new_hosts);
  EXPECT_TRUE(fail("").blames_new_hosts);
  EXPECT_EQ(launch(), "a:2 b:2");
  EXPECT_FALSE(fail("").blames_new_hosts);
}

TEST_F(Pool, ASecondFailureLeavesOutEveryNewHostAndTheNamedOneForLonger) {
  answer("ab");
  launch();
  pool.record_progress();
  list("a:2\nb:2\nc\nd\ne\nf");
  answer("cdef");
  EXPECT_EQ(launch(), "a:2 b:2 c:1 d:1");
  EXPECT_TRUE(fail("error: rank 4: no data").is_free);
  EXPECT_EQ(launch(), "a:2 b:2 d:1 e:1");
  EXPECT_FALSE(fail("error: rank 4: no data").is_free);
  EXPECT_EQ(launch(), "a:2 b:2");
  EXPECT_EQ(pool.unasked_hosts(now + 10s), Names({"c", "e", "f"}));
}

TEST_F(Pool, AHostThatHasLostTheFolderIsAskedUntilItIsBack) {
  answer("Abc");
  launch();
  answer("a");
  EXPECT_EQ(shown(pool.choose()), "");
  EXPECT_TRUE(mentions(pool.describe_wait(now), {"a answers, but no longer sees the folder"}));
  EXPECT_EQ(pool.silent_hosts(now + 9s), Names{});
  EXPECT_EQ(pool.silent_hosts(now + 10s), Names({"a", "b", "c"}));
  answer("A");
  EXPECT_EQ(launch(), "a:2 b:2 c:2");
  EXPECT_EQ(pool.silent_hosts(now + 10s), Names{});
}

TEST_F(Pool, AHostThatFallsSilentAsItJoinsIsLeftOut) {
  answer("ab");
  launch();
  answer("c");
  pool.forget_answers();
  answer("ab");
  pool.record({.host = "c"}, now);
  EXPECT_EQ(pool.describe_missing(now), "c is left out for 10 s");
}

TEST_F(Pool, RankZeroNeedsAHostThatSeesTheFolder) {
  answer("aBc");
  EXPECT_EQ(launch(), "b:2 a:2 c:2");
  lose("b");
  EXPECT_EQ(shown(pool.choose()), "");
  EXPECT_TRUE(mentions(pool.describe_wait(now), {"sees the run's folder, as b did"}));
  answer("C");
  EXPECT_EQ(launch(), "c:2 a:2");
}

TEST_F(Pool, TheHostOfMpirunGetsRankZeroOrStaysOut) {
  answer("ab");
  pool.record({"c", "login", false}, now);
  EXPECT_EQ(shown(pool.choose()), "c:2 a:2 b:2");
  answer("A");
  EXPECT_EQ(shown(pool.choose()), "a:2 b:2");
  EXPECT_TRUE(mentions(pool.describe_missing(now), {"c would get rank 0"}));
}

}  // namespace
}  // namespace roundel::testing
