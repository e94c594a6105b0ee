// The medians of step times. tests/comm/trace tests the timer itself, which needs several ranks.
#include <gtest/gtest.h>

#include "train/metrics/step_timer.hpp"

namespace roundel::testing {
namespace {

TEST(StepLog, MediansCoverTheWholeOfALongRun) {
  train::StepLog log;
  EXPECT_EQ(log.median_samples_per_second(), 0);
  for (int step = 1; step <= 100'000; ++step) log.add({.compute = step * 1e-5, .update = 0.5}, 64);
  EXPECT_NEAR(log.median_times().compute, 0.5, 0.001);
  EXPECT_EQ(log.median_times().update, 0.5);
  EXPECT_NEAR(log.median_samples_per_second(), 64, 0.1);
}

}  // namespace
}  // namespace roundel::testing
