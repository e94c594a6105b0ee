// Runs the control protocols of very large jobs in simulation. It checks that they name the right
// ranks, and that the most peers, messages, bytes and memory of any rank grow as log N. The table
// of host names is shared by the simulated ranks, and is not counted.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <numeric>
#include <random>
#include <set>

#include "base/rank_graph.hpp"
#include "support/simulated_job.hpp"
#include "support/text_checks.hpp"

namespace {

constexpr int max_ranks = 65536;

struct alignas(std::max_align_t) BlockHeader {
  int owner;
  std::size_t bytes;
};

std::size_t live_bytes[max_ranks];
std::size_t peak_bytes = 0;

}  // namespace

void* operator new(std::size_t bytes) {
  auto* header = static_cast<BlockHeader*>(std::malloc(sizeof(BlockHeader) + bytes));
  if (header == nullptr) throw std::bad_alloc();
  *header = {roundel::testing::acting_rank, bytes};
  if (header->owner >= 0) peak_bytes = std::max(peak_bytes, live_bytes[header->owner] += bytes);
  return header + 1;
}

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return operator new(bytes);
}

void operator delete(void* block) noexcept {
  if (block == nullptr) return;
  BlockHeader* header = static_cast<BlockHeader*>(block) - 1;
  if (header->owner >= 0) live_bytes[header->owner] -= header->bytes;
  std::free(header);
}

void operator delete(void* block, std::size_t) noexcept { operator delete(block); }

namespace roundel::testing {
namespace {

using namespace std::chrono_literals;

constexpr int small_job = 64;

/// The most that any one rank needs, by the name of the figure.
using Costs = std::map<std::string, double>;

Costs costs_of(const std::vector<Traffic>& traffic, int rounds = 1) {
  Costs most{{"memory", static_cast<double>(peak_bytes)}};
  const auto raise = [](double& figure, std::size_t value, int divisor) {
    figure = std::max(figure, static_cast<double>(value) / divisor);
  };
  for (const Traffic& rank : traffic) {
    raise(most["peers"], rank.peers.size(), 1);
    raise(most["messages"], rank.messages, rounds);
    raise(most["bytes"], rank.bytes, rounds);
  }
  return most;
}

/// Prints the figures, and returns how many times those of a small job they are.
Costs measure_growth(int size, const std::function<Costs(int)>& run) {
  peak_bytes = 0;
  const Costs small = run(small_job);
  peak_bytes = 0;
  Costs growth = run(size);
  for (auto& [name, figure] : growth) {
    fmt::print("  {:<8} {:>9.0f} at {} ranks, {:>9.0f} at {}\n", name, small.at(name), small_job,
               figure, size);
    figure /= small.at(name);
  }
  return growth;
}

/// From 64 to 4,096 ranks this allows 3 times as much, where the square root would give 8.
double logarithmic(int size) { return 1.5 * tree_levels(size) / tree_levels(small_job); }

void expect_logarithmic(int size, const std::function<Costs(int)>& run) {
  for (const auto& [name, growth] : measure_growth(size, run)) {
    EXPECT_LE(growth, logarithmic(size)) << name;
  }
}

Action gradient(const std::string& name, Duration after = {}) {
  return {Action::Verb::submit, after, {name, {protocol::Kind::allreduce, DataType::float32, {4}}}};
}

/// Each rank submits the gradients in its own order and at its own times, so the ranks that have
/// announced one are a random set.
std::vector<Program> two_steps(int size) {
  std::mt19937 random(1);
  std::vector<Program> programs(size);
  for (Program& program : programs) {
    program.reserve(9);
    for (int step = 0; step < 2; ++step) {
      for (const char* name : {"a", "b", "c"})
        program.push_back(gradient(name, 10us * (random() % 4)));
      std::shuffle(program.end() - 3, program.end(), random);
      program.push_back({Action::Verb::wait_all});
    }
    program.push_back({Action::Verb::close, 10us * (random() % 4)});
  }
  return programs;
}

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// Runs a probe, and checks that exactly the `silent` ranks are named.
Costs probe_with(int size, const std::vector<int>& origins, const RankSet& silent) {
  const ProbeSimulation result =
      simulate_probe({size, origins, [&](int rank, Duration) { return silent.contains(rank); }});
  EXPECT_EQ(result.reporters, std::vector{origins.front()});
  EXPECT_EQ(result.unresponsive.list(), silent.list()) << size << " ranks";
  return costs_of(result.traffic);
}

class Growth : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Ranks, Growth, ::testing::Values(4096, max_ranks),
                         ::testing::PrintToStringParamName());

TEST_P(Growth, NegotiationWithAStraggler) {
  expect_logarithmic(GetParam(), [](int size) {
    std::vector<Program> programs = two_steps(size);
    const int late = size / 2;
    programs[late][4].after = 250ms;
    const Simulation result =
        simulate(programs, {.heartbeat = 100ms, .limits = {150ms, 10s}, .counts_costs = true});
    EXPECT_EQ(result.fatal_error, "");
    EXPECT_EQ(result.warnings.size(), 1);
    EXPECT_TRUE(
        mentions(result.warnings.at(0), {fmt::format("rank {} (node{}) to", late, late / 4)}));
    EXPECT_EQ(result.ranks[0].launched.size(), 6);
    EXPECT_EQ(result.ranks.back().launched, result.ranks[0].launched);
    return costs_of(result.traffic, result.slow_rounds);
  });
}

TEST_P(Growth, NegotiationOfAMismatch) {
  expect_logarithmic(GetParam(), [](int size) {
    std::vector<Program> programs(size,
                                  {gradient("w"), {Action::Verb::wait_all}, {Action::Verb::close}});
    programs[size / 2][0].request.signature.shape = {5};
    const Simulation result = simulate(programs, {.heartbeat = 1s, .counts_costs = true});
    EXPECT_TRUE(mentions(result.ranks.back().errors.at("w").at(0),
                         {fmt::format("[4] on ranks 0-{}, {}-{}, [5] on rank {} ", size / 2 - 1,
                                      size / 2 + 1, size - 1, size / 2)}));
    return costs_of(result.traffic, result.slow_rounds);
  });
}

TEST_P(Growth, AProbeThatFindsALostHostAtTheTopOfTheTree) {
  expect_logarithmic(GetParam(), [](int size) {
    return probe_with(size, {0}, RankSet::range(size / 2, size / 2 + 8));
  });
}

TEST_P(Growth, AProbeThatFindsTheHostOfRankZero) {
  expect_logarithmic(GetParam(), [](int size) {
    return probe_with(size, {8, 9, 10, 11, 12, 13, 14, 15}, RankSet::range(0, 8));
  });
}

// A rank passes on each probe that beats the one before, which can happen at every hop.
TEST_P(Growth, AProbeFromEveryRankAtOnce) {
  const Costs growth =
      measure_growth(GetParam(), [](int size) { return probe_with(size, first_ranks(size), {}); });
  const double limit = logarithmic(GetParam());
  EXPECT_LE(growth.at("peers"), limit);
  EXPECT_LE(growth.at("memory"), limit);
  EXPECT_LE(growth.at("messages"), limit * limit / 1.5);
}

/// Floods an abort notice, and returns the hops after which each rank has it, or -1.
std::vector<int> hops_of_notice(int size, int origin, const RankSet& silent) {
  std::vector<int> hops(size, -1);
  hops[origin] = 0;
  std::vector<int> informed{origin};
  for (std::size_t next = 0; next < informed.size(); ++next) {
    const int rank = informed[next];
    const std::vector<int> targets = flood_targets(rank, origin, size);
    EXPECT_LE(std::ssize(targets), 2 * tree_levels(size));
    for (const int target : targets) {
      if (hops[target] >= 0 || silent.contains(target)) continue;
      hops[target] = hops[rank] + 1;
      informed.push_back(target);
    }
  }
  return hops;
}

TEST_P(Growth, AnAbortNoticeGetsThroughOneLiveNeighbour) {
  const int size = GetParam();
  RankSet silent;
  for (const int neighbour : neighbours_of(0, size)) silent.merge(RankSet::of(neighbour));
  silent = silent.without(RankSet::of(1));
  EXPECT_EQ(std::ranges::count(hops_of_notice(size, 0, silent), -1), silent.size());
  EXPECT_LE(std::ranges::max(hops_of_notice(size, 0, RankSet::of(size / 2))), flood_hops(size));
}

TEST(AbortNotice, ReachesEveryLiveRankInTimeWhicheverOneIsSilent) {
  for (int size = 2; size <= 40; ++size) {
    for (int silent = 0; silent < size - 1; ++silent) {
      const std::vector<int> hops = hops_of_notice(size, size - 1, RankSet::of(silent));
      ASSERT_EQ(std::ranges::count(hops, -1), 1) << size << " ranks without " << silent;
      ASSERT_LE(std::ranges::max(hops), flood_hops(size));
    }
  }
}

TEST(Probe, NamesExactlyTheSilentRanksOfRandomJobs) {
  std::mt19937 random(1);
  for (int job = 0; job < 300; ++job) {
    // In a small job any share may be silent, since all who are missing are pinged directly.
    const bool is_small = job % 10 != 0;
    const auto size = static_cast<int>(1 + random() % (is_small ? 33 : 600));
    const auto origin = static_cast<int>(random() % size);
    const auto percent = random() % (is_small ? 100 : 30);
    RankSet silent;
    for (int rank = 0; rank < size; ++rank) {
      if (rank != origin && random() % 100 < percent) silent.merge(RankSet::of(rank));
    }
    probe_with(size, {origin}, silent);
  }
}

TEST(Probe, ARankThatFreezesWithItsSubtreesRepliesIsNamedAlone) {
  for (const auto& [size, frozen] : {std::pair{64, 32}, {256, 128}, {1000, 512}, {1000, 256}}) {
    for (Duration from = 50ms; from <= 100ms; from += 25ms) {
      const auto is_silent = [from, frozen = frozen](int rank, Duration now) {
        return rank == frozen && now >= from;
      };
      EXPECT_EQ(simulate_probe({size, {0}, is_silent}).unresponsive.list(), std::vector{frozen});
    }
  }
}

TEST(Probe, EqualRepliesAreMergedAndTooManyDifferentOnesAreCounted) {
  ProbeScenario scenario{1000};
  scenario.reply = [](int rank) { return rank == 777 ? "odd" : rank % 2 == 0 ? "even" : "usual"; };
  const std::vector<RankGroups::Group> groups = simulate_probe(scenario).replies.groups();
  ASSERT_EQ(groups.size(), 3);
  EXPECT_EQ(groups[0].ranks.size(), 500);
  EXPECT_EQ(groups[1].ranks.list(), std::vector{777});

  scenario.reply = [](int rank) { return std::to_string(rank); };
  const ProbeSimulation result = simulate_probe(scenario);
  EXPECT_EQ(result.replies.groups().size(), protocol::Prober::max_distinct_replies + 1);
  EXPECT_EQ(result.replies.ranks().size(), 1000);
}

TEST(RankSet, AgreesWithAnOrdinarySet) {
  std::mt19937 random(1);
  RankSet set;
  std::set<int> expected;
  for (int change = 0; change < 500; ++change) {
    const bool adds = random() % 2 == 0;
    RankSet other;
    for (int run = 0; run < 3; ++run) {
      const auto begin = static_cast<int>(random() % 60);
      const int end = begin + static_cast<int>(random() % 6);
      other.merge(RankSet::range(begin, end));
      for (int rank = begin; rank < end; ++rank) {
        adds ? void(expected.insert(rank)) : void(expected.erase(rank));
      }
    }
    adds ? set.merge(other) : void(set = set.without(other));
    ASSERT_EQ(set.list(), std::vector(expected.begin(), expected.end()));
    ASSERT_EQ(set.contains(30), expected.contains(30));
  }
}

}  // namespace
}  // namespace roundel::testing
