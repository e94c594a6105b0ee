// The profiler and the trainer's timer on 3 ranks, with made-up clocks.
#include <gtest/gtest.h>

#include <cmath>
#include <deque>

#include "support/mpi_world.hpp"
#include "train/metrics/step_timer.hpp"

namespace roundel::testing {
namespace {

class Profiles : public ::testing::Test {
 protected:
  /// A stretch in which rank `late` computes for `delay` longer, and then an exchange of 1 s.
  void meet(int late, double delay) {
    const bool is_late = context.rank() == late;
    profiler.add(StepPhase::compute, 10 + (is_late ? delay : 0));
    profiler.add(StepPhase::exchange, 1 + (is_late ? 0 : delay));
  }

  Context context{MPI_COMM_WORLD, options_for(Layout::last_alone)};
  StepProfiler profiler{context};
};

TEST_F(Profiles, AWaitForALateRankIsNotTheLinksFault) {
  for (int step = 0; step < 20; ++step) {
    profiler.add(StepPhase::pause, 1000);
    profiler.add(StepPhase::other, 0.5);
    meet(1, step < 3 ? 500 : 30);
    profiler.end_step({.bytes = 100});
  }
  const Profile profile = profiler.gather();
  EXPECT_EQ(profile.verdict.limit, Limit::slow_rank);
  EXPECT_EQ(profile.verdict.ranks, std::vector{1});
  for (int rank = 0; rank < 3; ++rank) {
    const RankFigures& figures = profile.figures.ranks.at(rank);
    EXPECT_EQ(figures.steps, 17);
    EXPECT_NEAR(figures.mean.exchange, 1, 1e-6);
    EXPECT_NEAR(figures.mean.wait, rank == 1 ? 0 : 30, 1e-6);
    EXPECT_DOUBLE_EQ(figures.wall, 41.5);
    EXPECT_EQ(figures.bytes, 100);
  }
}

TEST_F(Profiles, AWaitForADifferentRankAtEachExchangeIsNotTheLinksFault) {
  for (int step = 0; step < 20; ++step) {
    for (int late = 0; late < 3; ++late) meet(late, 30);
    profiler.end_step();
  }
  const Profile profile = profiler.gather();
  EXPECT_EQ(profile.verdict.limit, Limit::none) << profile.verdict.text;
  EXPECT_NEAR(profile.figures.ranks[2].mean.exchange, 3, 1e-6);
  EXPECT_NEAR(profile.figures.ranks[2].mean.wait, 60, 1e-6);
}

TEST_F(Profiles, LongRunsOfUnequalLengthAreComparedStepByStep) {
  for (int step = 0; step < 3000 + 1500 * context.rank(); ++step) {
    meet(step % 3, step % 7);
    profiler.add(StepPhase::data, step % 4 == 0 ? 8 : 0);
    profiler.end_step();
  }
  const Profile profile = profiler.gather();
  for (const RankFigures& figures : profile.figures.ranks) {
    EXPECT_NEAR(figures.steady.exchange, 1, 1e-6);
    EXPECT_NEAR(figures.mean.data, 2, 0.01);
    EXPECT_NEAR(figures.steady.data, 1.7, 0.6) << "the sample beats with every fourth step";
  }
}

TEST_F(Profiles, OneHiccupShowsInTheMeanButDecidesNothing) {
  for (int step = 0; step < 23; ++step) {
    meet(2, step == 11 ? 2000 : 0);
    profiler.end_step();
  }
  const Profile profile = profiler.gather();
  EXPECT_NEAR(profile.figures.ranks[2].mean.compute, 110, 1e-6);
  EXPECT_EQ(profile.verdict.limit, Limit::none) << profile.verdict.text;
}

TEST_F(Profiles, AWarmUpIsReportedForWantOfStepsButNeverJudged) {
  EXPECT_EQ(profiler.gather().figures.ranks[0].mean.total(), 0);
  profiler = StepProfiler(context, 50);
  for (int step = 0; step < 20; ++step) {
    meet(0, 30);
    profiler.end_step();
  }
  const Profile profile = profiler.gather();
  EXPECT_NEAR(profile.figures.ranks[0].mean.compute, 40, 1e-6);
  EXPECT_EQ(profile.verdict.limit, Limit::unknown);
}

TEST_F(Profiles, TheBytesOfAPauseAreLeftOut) {
  std::vector<float> values(25);
  for (int step = 0; step < 5; ++step) {
    context.allreduce(values, Reduction::sum, "validation");
    profiler.end_phase(StepPhase::pause);
    context.allreduce(values, Reduction::sum, "gradients");
    profiler.end_phase(StepPhase::exchange);
    profiler.end_step();
  }
  EXPECT_EQ(profiler.gather().figures.ranks[1].bytes, 100);
}

TEST_F(Profiles, ImpossibleNumbersAreRefused) {
  EXPECT_THROW(profiler.add(StepPhase::data, -1), UsageError);
  EXPECT_THROW(profiler.add(StepPhase::data, NAN), UsageError);
  EXPECT_THROW(StepProfiler(context, -1), UsageError);
}

/// Reads a clock that the test moves.
class MadeUpStopwatch final : public nn::Stopwatch {
 public:
  MadeUpStopwatch(const double& now, int& reads) : now_(now), reads_(reads), moments_{now} {}

  void end_lap() override {
    EXPECT_LE(moments_.size(), max_unread_laps);
    moments_.push_back(now_);
  }
  double read_lap() override {
    ++reads_;
    const double seconds = moments_.at(1) - moments_.at(0);
    moments_.pop_front();
    return seconds;
  }

 private:
  const double& now_;
  int& reads_;
  std::deque<double> moments_;
};

TEST_F(Profiles, TheTimerGivesEachLapToItsPhaseHoweverLateItIsRead) {
  double now = 0;
  int reads = 0;
  int stopwatches = 0;
  train::StepTimer timer(context, [&] {
    ++stopwatches;
    return std::make_unique<MadeUpStopwatch>(now, reads);
  });
  const Gradients gradients(context, {{"a", {3}}, {"b", {5}}});
  timer.watch_buckets(gradients.buckets());
  for (int step = 0; step < 40; ++step) {
    now += step % 2 == 0 ? 1000 : 2;
    if (step % 2 == 0) timer.pause();
    timer.begin_step();
    for (int pass = 0; pass < 2; ++pass) {
      now += 3;
      timer.end_phase(&PhaseTimes::data);
      for (int norm = 0; norm < 10; ++norm) {
        now += 5;
        timer.exchange([&] { now += 1; });
      }
      if (pass == 1) timer.gradient_ready(1);
      now += 7;
      if (pass == 1) timer.gradient_ready(0);
      now += 3;
      timer.end_phase(&PhaseTimes::compute);
    }
    timer.exchange([&] { now += 10; });
    now += 9;
    timer.exchange([&] { now += 4; });
    timer.end_step(338);
    EXPECT_EQ(reads > 0, step > 2) << "the host may be three steps ahead, and no more";
  }
  EXPECT_LT(stopwatches, 15) << "they are not reused";
  const PhaseTimes median = timer.log().median_times();
  EXPECT_EQ(median.data, 6);
  EXPECT_EQ(median.compute, 120);
  EXPECT_NEAR(median.exchange + median.wait, 34, 1e-9);
  EXPECT_EQ(median.update, 9);
  EXPECT_NEAR(timer.log().median_samples_per_second(), 2, 1e-9);
  EXPECT_NEAR(timer.log().total_seconds(), 40 * 169, 1e-6);
  EXPECT_EQ(timer.buckets().back().ready, 117);
  EXPECT_NEAR(timer.gather().figures.ranks[2].wall, 169 + 2 * 19.0 / 37, 1e-9);
}

}  // namespace
}  // namespace roundel::testing
