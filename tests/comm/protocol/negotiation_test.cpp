#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "comm/protocol/property.hpp"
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

::testing::AssertionResult is_clean_and_equal(const Simulation& result) {
  if (result.deadlocked) return ::testing::AssertionFailure() << "the job deadlocked";
  if (!result.fatal_error.empty()) return ::testing::AssertionFailure() << result.fatal_error;
  for (const Simulation::Rank& rank : result.ranks) {
    if (!rank.finished) return ::testing::AssertionFailure() << "a rank never finished";
    if (rank.launched != result.ranks[0].launched) {
      return ::testing::AssertionFailure() << "the ranks launched different requests";
    }
  }
  return ::testing::AssertionSuccess();
}

/// Shrinking runs a failing job hundreds of times, so one that never ends must be cut short.
constexpr int max_random_rounds = 5000;

/// The orders and delays of all ranks. They take too many draws to shrink one by one, so they come
/// from one generated number. It shrinks only to 0, which keeps all ranks in lockstep.
class Timing {
 public:
  Timing()
      : number_(*rc::gen::shrink(rc::gen::noShrink(uniform(1U, ~0U)),
                                 [](unsigned number) {
                                   return number == 0 ? rc::Seq<unsigned>() : rc::seq::just(0U);
                                 })
                     .as("timing")),
        random_(number_) {}

  bool one_in(std::size_t chances) { return number_ != 0 && random_() % chances == 0; }
  Duration delay_below(unsigned microseconds) {
    return 1us * (number_ == 0 ? 0 : random_() % microseconds);
  }
  void shuffle(std::vector<Request>& requests) {
    if (number_ != 0) std::shuffle(requests.begin(), requests.end(), random_);
  }

 private:
  unsigned number_;
  std::mt19937 random_;
};

/// What the ranks do with one tensor in one step.
struct TensorUse {
  enum class What { skip, agree, one_rank_has_other_shape, one_rank_has_new_shape };
  What what;
  int extent;  ///< Two shapes take turns, so a mismatch may be between two cached requests.
  int odd_rank;
};

std::ostream& operator<<(std::ostream& out, const TensorUse& use) {
  if (use.what == TensorUse::What::skip) return out << "skip";
  out << "extent " << use.extent;
  if (use.what == TensorUse::What::agree) return out;
  return out << (use.what == TensorUse::What::one_rank_has_new_shape ? ", new" : ", other")
             << " on rank " << use.odd_rank;
}

using Steps = std::vector<std::vector<TensorUse>>;

/// A fifth of the uses are skipped, and a tenth of the rest are mismatches.
rc::Gen<Steps> steps_for(int ranks) {
  const auto use = rc::gen::map(uniform(0, 25 * 2 * ranks), [ranks](int number) {
    const int share = number / (2 * ranks);
    const int what = share < 5 ? 0 : share < 23 ? 1 : share - 21;
    return TensorUse{static_cast<TensorUse::What>(what), number / ranks % 2, number % ranks};
  });
  return ranks > 100 ? list_of(3, list_of(8, use)) : list_of(6, list_of(12, use));
}

/// The ranks' programs, with what must become of each request worked out beforehand.
struct Script {
  std::vector<Program> programs;
  std::vector<Request> good;
  std::vector<Request> good_unnamed;
  std::map<std::string, std::size_t> mismatches;
};

Script write_script(int ranks, const Steps& steps, Timing timing) {
  Script script;
  script.programs.resize(ranks);
  for (const std::vector<TensorUse>& step : steps) {
    std::vector<std::vector<Request>> of_rank(ranks);
    for (std::int64_t tensor = 0; tensor < std::ssize(step); ++tensor) {
      const TensorUse& use = step[tensor];
      if (use.what == TensorUse::What::skip) continue;
      const std::string name = tensor % 4 == 3 ? "" : "t" + std::to_string(tensor);
      for (auto& requests : of_rank) requests.push_back(allreduce(name, {use.extent, tensor}));
      if (ranks > 1 && use.what != TensorUse::What::agree) {
        of_rank[use.odd_rank % ranks].back().signature.shape[0] =
            use.what == TensorUse::What::one_rank_has_other_shape ? 1 - use.extent : 7;
        ++script.mismatches[name];
      } else {
        (name.empty() ? script.good_unnamed : script.good).push_back(of_rank[0].back());
      }
    }
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<Request> order = of_rank[rank];
      timing.shuffle(order);
      auto unnamed = of_rank[rank].begin();
      for (Request& request : order) {
        if (request.name.empty()) {  // These keep their order among themselves.
          while (!unnamed->name.empty()) ++unnamed;
          request = *unnamed++;
        }
        const Duration skew = timing.one_in(8 * ranks) ? 150ms : timing.delay_below(300);
        script.programs[rank].push_back(submit(request, skew));
      }
      // At the end some ranks close with their work still in flight.
      if (&step != &steps.back() || !timing.one_in(2)) script.programs[rank].push_back(wait_all);
    }
  }
  for (Program& program : script.programs) program.push_back(close);
  return script;
}

void launches_exactly_the_matching_requests(int max_ranks, bool heartbeat, bool small_cache) {
  const int ranks = *exactly(max_ranks).as("ranks");
  const Steps steps = *steps_for(max_ranks).as("steps");
  SimulationSettings settings;
  settings.max_rounds = max_random_rounds;
  if (heartbeat) settings.heartbeat = 40ms;
  if (small_cache) settings.cache_slots = *uniform(1, 6).as("cache slots");
  const Script script = write_script(ranks, steps, Timing());
  const Simulation result = simulate(script.programs, settings);
  require(is_clean_and_equal(result));

  std::vector<Request> named;
  std::vector<Request> unnamed;
  for (const Request& request : result.ranks[0].launched) {
    (request.name.empty() ? unnamed : named).push_back(request);
  }
  RC_ASSERT(unnamed == script.good_unnamed);
  RC_ASSERT(
      std::is_permutation(named.begin(), named.end(), script.good.begin(), script.good.end()));
  for (const Simulation::Rank& rank : result.ranks)
    RC_ASSERT(rank.errors == result.ranks[0].errors);
  std::map<std::string, std::size_t> rejected;
  for (const auto& [name, errors] : result.ranks[0].errors) {
    rejected[name] = errors.size();
    require(mentions(errors[0], {name, "disagree on its shape"}));
  }
  RC_ASSERT(rejected == script.mismatches);
}

/// Tries `cases` jobs with and without heartbeats, and with and without evictions from the cache.
void check_random_jobs(int ranks, int cases) {
  for (const bool heartbeat : {false, true}) {
    for (const bool small_cache : {false, true}) {
      check_property(
          std::to_string(ranks) + " ranks" + (heartbeat ? ", heartbeats" : "") +
              (small_cache ? ", small cache" : ""),
          cases, [=] { launches_exactly_the_matching_requests(ranks, heartbeat, small_cache); });
    }
  }
}

TEST(Negotiation, RandomSmallJobsLaunchExactlyTheMatchingRequestsInOneOrder) {
  for (const int ranks : {1, 2, 3, 5, 8}) check_random_jobs(ranks, 30);
}

TEST(Negotiation, RandomLargeJobsDoToo) {
  for (const int ranks : {64, 257, 1024}) check_random_jobs(ranks, 1);
}

TEST(Negotiation, WorkThatIsOldButUnmatchedKeepsARankInTheRounds) {
  const Action a = submit(allreduce("a"));
  const Action b = submit(allreduce("b"));
  const Simulation result = simulate({{a, b, wait_all, close}, {a, wait_all, b, wait_all, close}});
  ASSERT_TRUE(is_clean_and_equal(result));
  EXPECT_EQ(result.ranks[0].launched.size(), 2);
}

TEST(Negotiation, CachedRequestsStayOnTheFastPathEvenWhenShapesAlternate) {
  Program program;
  for (int step = 0; step < 100; ++step) {
    program.insert(program.end(), {submit(allreduce("", {step % 3})), wait_all});
  }
  program.push_back(close);
  const Simulation result = simulate({program, program, program});
  ASSERT_TRUE(is_clean_and_equal(result));
  EXPECT_EQ(result.slow_rounds, 3 + 1);  // Each shape once, and the close.
  EXPECT_EQ(result.rounds, 100 + 1);
}

TEST(Negotiation, MoreNamesThanTheCacheHoldsStillWork) {
  Program program;
  for (int step = 0; step < 2; ++step) {
    for (std::size_t tensor = 0; tensor < protocol::Negotiator::max_cache_slots + 10; ++tensor) {
      program.push_back(submit(allreduce(std::to_string(tensor))));
    }
    program.push_back(wait_all);
  }
  program.push_back(close);
  const Simulation result = simulate({program, program});
  ASSERT_TRUE(is_clean_and_equal(result));
  EXPECT_EQ(result.ranks[0].launched.size(), program.size() - 3);
}

TEST(Negotiation, APendingRequestThatIsEvictedDoesNotMatchItsSlotsNextOwner) {
  const Request a = allreduce("a");
  const Request b = allreduce("b");
  // Rank 0's second "a" is pending when "b" takes the only slot, and rank 1 then repeats "b".
  const Simulation result = simulate(
      {{submit(a), wait_all, submit(a), submit(b), submit(b, 20ms), wait_all, close},
       {submit(a), wait_all, submit(b), wait_all, submit(b), submit(a, 30ms), wait_all, close}},
      {.cache_slots = 1, .heartbeat = 1s});
  ASSERT_TRUE(is_clean_and_equal(result));
  EXPECT_EQ(result.ranks[0].launched.size(), 4);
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
    ASSERT_TRUE(is_clean_and_equal(result));
    EXPECT_EQ(result.ranks[0].launched.size(), 1);
    for (int rank = 0; rank < ranks; ++rank) {
      if (rank == 1) continue;
      const std::vector<std::string>& errors = result.ranks[rank].errors.at("g");
      ASSERT_EQ(errors.size(), 2);
      ASSERT_TRUE(mentions(errors[1], {"\"g\"", "rank 1 (node0) closed without submitting it"}));
    }
  }
}

void joined_ranks_are_absent(int max_ranks) {
  constexpr int epochs = 3;
  constexpr int max_steps = 4;
  const int ranks = *exactly(max_ranks).as("ranks");
  const auto longest = *list_of(epochs, uniform(0, ranks)).as("the longest rank of each epoch");
  const auto steps_of = *rc::gen::container<std::vector<int>>(epochs * ranks, uniform(0, max_steps))
                             .as("the other ranks' steps, epoch by epoch");
  const auto cache_slots = *uniform<std::size_t>(1, 4).as("cache slots");
  Timing timing;

  std::vector<Program> programs(ranks);
  std::vector<std::vector<int>> absent(longest.size() * max_steps);  // For each step of each epoch.
  for (std::size_t epoch = 0; epoch < longest.size(); ++epoch) {
    for (int rank = 0; rank < ranks; ++rank) {
      const int steps = rank == longest[epoch] ? max_steps : steps_of[epoch * ranks + rank];
      for (int step = 0; step < steps; ++step) {
        programs[rank].push_back(submit(allreduce("g"), timing.delay_below(200)));
        programs[rank].push_back(submit(allreduce("")));
        // Some join with their last step still in flight.
        if (step + 1 < steps || steps == max_steps || !timing.one_in(2)) {
          programs[rank].push_back(wait_all);
        }
      }
      for (int step = steps; step < max_steps; ++step) {
        absent[epoch * max_steps + step].push_back(rank);
      }
      programs[rank].insert(programs[rank].end(), {join, wait_all});
    }
  }
  for (Program& program : programs) program.push_back(close);

  const Simulation result = simulate(
      programs, {.cache_slots = cache_slots, .heartbeat = 40ms, .max_rounds = max_random_rounds});
  require(is_clean_and_equal(result));
  for (const Simulation::Rank& rank : result.ranks) {
    RC_ASSERT(rank.errors.empty());
    RC_ASSERT(rank.last_joined == longest);
    RC_ASSERT(rank.absent.size() == 2 * absent.size());
    for (std::size_t launch = 0; launch < rank.absent.size(); ++launch) {
      RC_ASSERT(rank.absent[launch] == absent[launch / 2]);
    }
  }
}

TEST(Negotiation, JoinedRanksAreAbsentFromExactlyTheStepsThatTheyLack) {
  for (const int ranks : {1, 2, 3, 5, 8, 300}) {
    check_property(std::to_string(ranks) + " ranks that join", ranks > 100 ? 1 : 30,
                   [=] { joined_ranks_are_absent(ranks); });
  }
}

TEST(Negotiation, WhatCannotRunWithoutAJoinedRankIsRefusedAndSoIsAJoinThatARankSkips) {
  const Action from_zero = submit({"weights", {Kind::broadcast, DataType::float32, {4}}});
  const Action shuffle = submit({"shuffle", {Kind::alltoall, DataType::float32, {4}}});
  const Simulation result =
      simulate({{join, wait_all, close}, {from_zero, shuffle, wait_all, close}});
  ASSERT_TRUE(is_clean_and_equal(result));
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

TEST(Negotiation, AStragglerIsNamedOnceAndTheJobGoesOn) {
  const Action step = submit(allreduce("g"));
  std::vector<Program> programs(8, {step, wait_all, step, wait_all, close});
  programs[5][2].after = 5min;
  const Simulation result = simulate(programs, {.heartbeat = 1s});
  ASSERT_TRUE(is_clean_and_equal(result));
  ASSERT_EQ(result.warnings.size(), 1);
  EXPECT_TRUE(mentions(result.warnings[0], {"rank 5 (node1) to submit allreduce \"g\""}));
}

TEST(Negotiation, ARankThatNobodyNeedsMayCloseAfterTheTimeout) {
  const Simulation result =
      simulate({{{Verb::close, 20s}}, {close}}, {.heartbeat = 1s, .limits = {3s, 10s}});
  ASSERT_TRUE(is_clean_and_equal(result));
  ASSERT_EQ(result.warnings.size(), 1);
  EXPECT_TRUE(mentions(result.warnings[0], {"rank 0 (node0) to close"}));
}

}  // namespace
}  // namespace roundel::testing
