#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "support/simulated_job.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

using namespace std::chrono_literals;
using protocol::Kind;
using protocol::Request;
using Verb = Action::Verb;

Request allreduce(const std::string& name, const Shape& shape = {4}) {
  return {name, {Kind::allreduce, DataType::float32, shape}};
}

Action submit(const Request& request, Duration after = {}) {
  return {Verb::submit, after, request};
}

const Action wait_all{Verb::wait_all};
const Action close{Verb::close};
const Action join = submit({protocol::join_name, {Kind::join}});

void expect_clean_and_equal(const Simulation& result) {
  EXPECT_FALSE(result.deadlocked);
  EXPECT_EQ(result.fatal_error, "");
  for (const Simulation::Rank& rank : result.ranks) {
    ASSERT_TRUE(rank.finished);
    ASSERT_TRUE(rank.launched == result.ranks[0].launched);
  }
}

/// Random programs, with what must become of each request worked out beforehand.
struct Script {
  std::vector<Program> programs;
  std::vector<Request> good;
  std::vector<Request> good_unnamed;
  std::map<std::string, std::size_t> mismatches;
};

Script write_script(int ranks, int steps, int tensors, std::mt19937& random) {
  Script script;
  script.programs.resize(ranks);
  for (int step = 0; step < steps; ++step) {
    std::vector<std::vector<Request>> of_rank(ranks);
    for (int tensor = 0; tensor < tensors; ++tensor) {
      if (random() % 5 == 0) continue;
      const std::string name = tensor % 4 == 3 ? "" : "t" + std::to_string(tensor);
      // Two shapes take turns, so a mismatch may be between requests that both have slots.
      const auto extent = static_cast<std::int64_t>(random() % 2);
      for (auto& requests : of_rank) requests.push_back(allreduce(name, {extent, tensor}));
      if (ranks > 1 && random() % 10 == 0) {
        of_rank[random() % ranks].back().signature.shape[0] = random() % 2 ? 1 - extent : 7;
        ++script.mismatches[name];
      } else {
        (name.empty() ? script.good_unnamed : script.good).push_back(of_rank[0].back());
      }
    }
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<Request> order = of_rank[rank];
      std::shuffle(order.begin(), order.end(), random);
      auto unnamed = of_rank[rank].begin();
      for (Request& request : order) {
        if (request.name.empty()) {  // These keep their order among themselves.
          while (!unnamed->name.empty()) ++unnamed;
          request = *unnamed++;
        }
        const Duration skew = random() % (8 * ranks) == 0 ? 150ms : 1us * (random() % 300);
        script.programs[rank].push_back(submit(request, skew));
      }
      // At the end some ranks close with their work still in flight.
      if (step + 1 < steps || random() % 2 == 0) script.programs[rank].push_back(wait_all);
    }
  }
  for (Program& program : script.programs) program.push_back(close);
  return script;
}

void check_random_job(int ranks, unsigned seed) {
  SCOPED_TRACE(::testing::Message() << ranks << " ranks, seed " << seed);
  std::mt19937 random(seed);
  const Script script = write_script(ranks, ranks > 100 ? 3 : 6, ranks > 100 ? 8 : 12, random);
  SimulationSettings settings;
  if (seed % 2 == 0) settings.heartbeat = 40ms;
  if (seed % 3 == 0) settings.slots = 1 + seed % 5;
  const Simulation result = simulate(script.programs, settings);
  expect_clean_and_equal(result);

  std::vector<Request> named;
  std::vector<Request> unnamed;
  for (const Request& request : result.ranks[0].launched) {
    (request.name.empty() ? unnamed : named).push_back(request);
  }
  EXPECT_TRUE(unnamed == script.good_unnamed);
  EXPECT_TRUE(
      std::is_permutation(named.begin(), named.end(), script.good.begin(), script.good.end()));
  for (const Simulation::Rank& rank : result.ranks) ASSERT_EQ(rank.errors, result.ranks[0].errors);
  std::map<std::string, std::size_t> rejected;
  for (const auto& [name, errors] : result.ranks[0].errors) {
    rejected[name] = errors.size();
    EXPECT_TRUE(mentions(errors[0], {name, "disagree on its shape"}));
  }
  EXPECT_EQ(rejected, script.mismatches);
}

TEST(Negotiation, RandomSmallJobsLaunchExactlyTheMatchingRequestsInOneOrder) {
  for (const int ranks : {1, 2, 3, 5, 8}) {
    for (unsigned seed = 0; seed < 120; ++seed) check_random_job(ranks, seed);
  }
}

TEST(Negotiation, RandomLargeJobsDoToo) {
  for (const int ranks : {64, 257, 1024}) {
    for (unsigned seed = 0; seed < 4; ++seed) check_random_job(ranks, seed);
  }
}

TEST(Negotiation, WorkThatIsOldButUnmatchedKeepsARankInTheRounds) {
  const Action a = submit(allreduce("a"));
  const Action b = submit(allreduce("b"));
  const Simulation result = simulate({{a, b, wait_all, close}, {a, wait_all, b, wait_all, close}});
  expect_clean_and_equal(result);
  EXPECT_EQ(result.ranks[0].launched.size(), 2);
}

TEST(Negotiation, KnownRequestsNeedNoReviewEvenWhenShapesAlternate) {
  Program program;
  for (int step = 0; step < 100; ++step) {
    program.insert(program.end(), {submit(allreduce("", {step % 3})), wait_all});
  }
  program.push_back(close);
  const Simulation result = simulate({program, program, program});
  expect_clean_and_equal(result);
  EXPECT_EQ(result.reviews, 3 + 1);  // Each shape once, and the close.
  EXPECT_EQ(result.rounds, 100 + 1);
}

TEST(Negotiation, MoreNamesThanSlotsStillWork) {
  Program program;
  for (int step = 0; step < 2; ++step) {
    for (std::size_t tensor = 0; tensor < protocol::Negotiator::most_slots + 10; ++tensor) {
      program.push_back(submit(allreduce(std::to_string(tensor))));
    }
    program.push_back(wait_all);
  }
  program.push_back(close);
  const Simulation result = simulate({program, program});
  expect_clean_and_equal(result);
  EXPECT_EQ(result.ranks[0].launched.size(), program.size() - 3);
}

TEST(Negotiation, AMismatchNamesTheTensorTheRanksAndBothValues) {
  std::vector<Program> programs(1024, {submit(allreduce("fc1.weight", {128, 800})), close});
  programs[1023][0].request.signature.shape = {128, 784};
  for (const Simulation::Rank& rank : simulate(programs).ranks) {
    ASSERT_EQ(rank.errors.at("fc1.weight").at(0),
              "allreduce \"fc1.weight\": ranks disagree on its shape: [128, 800] on ranks 0-1022, "
              "[128, 784] on rank 1023 (node255). Check that every rank builds the same model.");
  }
}

TEST(Negotiation, ARankThatClosesEarlyFailsWhatItNeverSubmitted) {
  const Action step = submit(allreduce("g"));
  for (const int ranks : {2, 5, 1024}) {
    std::vector<Program> programs(ranks, {step, wait_all, step, wait_all, step, wait_all, close});
    for (int rank = 0; rank < ranks; ++rank) programs[rank][2].after = 1ms * (rank % 7);
    programs[1] = {step, wait_all, close};
    const Simulation result = simulate(programs);
    expect_clean_and_equal(result);
    EXPECT_EQ(result.ranks[0].launched.size(), 1);
    for (int rank = 0; rank < ranks; ++rank) {
      if (rank == 1) continue;
      const std::vector<std::string>& errors = result.ranks[rank].errors.at("g");
      ASSERT_EQ(errors.size(), 2);
      ASSERT_TRUE(mentions(errors[1], {"\"g\"", "rank 1 (node0) closed without submitting it"}));
    }
  }
}

void check_uneven_epochs(int ranks, unsigned seed) {
  SCOPED_TRACE(::testing::Message() << ranks << " ranks, seed " << seed);
  std::mt19937 random(seed);
  std::vector<Program> programs(ranks);
  std::vector<std::vector<int>> absent;  // For each step of each epoch.
  std::vector<int> longest;
  for (int epoch = 0; epoch < 3; ++epoch) {
    constexpr int most_steps = 4;
    longest.push_back(static_cast<int>(random() % ranks));
    absent.resize(absent.size() + most_steps);
    for (int rank = 0; rank < ranks; ++rank) {
      const int steps = rank == longest.back() ? most_steps : static_cast<int>(random() % 4);
      for (int step = 0; step < steps; ++step) {
        programs[rank].push_back(submit(allreduce("g"), 1us * (random() % 200)));
        programs[rank].push_back(submit(allreduce("")));
        // Some join with their last step still in flight.
        if (step + 1 < steps || steps == most_steps || random() % 2)
          programs[rank].push_back(wait_all);
      }
      for (int step = steps; step < most_steps; ++step) {
        absent[epoch * most_steps + step].push_back(rank);
      }
      programs[rank].insert(programs[rank].end(), {join, wait_all});
    }
  }
  for (Program& program : programs) program.push_back(close);

  const Simulation result = simulate(programs, {.slots = 1 + seed % 3, .heartbeat = 40ms});
  expect_clean_and_equal(result);
  for (const Simulation::Rank& rank : result.ranks) {
    ASSERT_TRUE(rank.errors.empty());
    ASSERT_EQ(rank.last_joined, longest);
    ASSERT_EQ(rank.absent.size(), 2 * absent.size());
    for (std::size_t launch = 0; launch < rank.absent.size(); ++launch) {
      ASSERT_TRUE(rank.absent[launch] == absent[launch / 2]);
    }
  }
}

TEST(Negotiation, JoinedRanksAreAbsentFromExactlyTheStepsThatTheyLack) {
  for (const int ranks : {1, 2, 3, 5, 8}) {
    for (unsigned seed = 0; seed < 30; ++seed) check_uneven_epochs(ranks, seed);
  }
  check_uneven_epochs(300, 0);
}

TEST(Negotiation, WhatCannotRunWithoutAJoinedRankIsRefusedAndSoIsAJoinThatARankSkips) {
  const Action from_zero = submit({"weights", {Kind::broadcast, DataType::float32, {4}}});
  const Action shuffle = submit({"shuffle", {Kind::alltoall, DataType::float32, {4}}});
  const Simulation result =
      simulate({{join, wait_all, close}, {from_zero, shuffle, wait_all, close}});
  expect_clean_and_equal(result);
  EXPECT_TRUE(result.ranks[0].launched.empty());
  for (const char* name : {"weights", "shuffle"}) {
    EXPECT_TRUE(mentions(result.ranks[1].errors.at(name).at(0), {"rank 0 (node0), which joined"}));
  }
  EXPECT_TRUE(mentions(result.ranks[0].errors.at(protocol::join_name).at(0),
                       {"join cannot finish: rank 1 (node0) closed"}));
}

TEST(Negotiation, CrossedWaitsWarnOnceWithBothNamesBackOffAndTimeOut) {
  const Simulation result = simulate(
      {{submit(allreduce("a")), wait_all, close}, {submit(allreduce("b")), wait_all, close}},
      {.heartbeat = 1s, .limits = {3s, 10s}});
  ASSERT_EQ(result.warnings.size(), 1);
  for (const std::string& message : {result.warnings[0], result.fatal_error}) {
    EXPECT_TRUE(mentions(message, {"rank 1 (node0) to submit allreduce \"a\"",
                                   "rank 0 (node0) to submit allreduce \"b\""}));
  }
  EXPECT_GE(result.elapsed, 10s);
  EXPECT_LT(result.elapsed, 11s);
  EXPECT_LT(result.rounds, 3000);
}

TEST(Negotiation, ASlowRankIsNamedOnceAndTheJobGoesOn) {
  const Action step = submit(allreduce("g"));
  std::vector<Program> programs(8, {step, wait_all, step, wait_all, close});
  programs[5][2].after = 5min;
  const Simulation result = simulate(programs, {.heartbeat = 1s});
  expect_clean_and_equal(result);
  ASSERT_EQ(result.warnings.size(), 1);
  EXPECT_TRUE(mentions(result.warnings[0], {"rank 5 (node1) to submit allreduce \"g\""}));
}

TEST(Negotiation, ARankThatNobodyNeedsMayCloseAfterTheTimeout) {
  const Simulation result =
      simulate({{{Verb::close, 20s}}, {close}}, {.heartbeat = 1s, .limits = {3s, 10s}});
  expect_clean_and_equal(result);
  ASSERT_EQ(result.warnings.size(), 1);
  EXPECT_TRUE(mentions(result.warnings[0], {"rank 0 (node0) to close"}));
}

}  // namespace
}  // namespace roundel::testing
