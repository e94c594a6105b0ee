#include "comm/ddp/autotuner.hpp"

#include <gtest/gtest.h>

namespace roundel::testing {
namespace {

TEST(Autotuner, KeepsTheQuickestThresholdThenAlgorithmAndIgnoresOutliersAndNoise) {
  detail::Autotuner tuner({32, Algorithm::direct}, {1, 4, 16}, {Algorithm::mpi});
  int steps = 0;
  for (; !tuner.finished(); ++steps) {
    const auto [threshold, algorithm] = tuner.current();
    double seconds = threshold == 4 ? 0.8 : threshold == 1 ? 0.795 : 1.0;
    if (algorithm == Algorithm::mpi) seconds -= 0.1;
    tuner.record_step(steps % 5 == 0 ? 50 : seconds);
  }
  EXPECT_EQ(steps, 50);
  EXPECT_EQ(tuner.current(), (detail::Tuning{4, Algorithm::mpi}));
  EXPECT_DOUBLE_EQ(tuner.given_seconds(), 1.0);
  EXPECT_DOUBLE_EQ(tuner.best_seconds(), 0.7);
}

}  // namespace
}  // namespace roundel::testing
