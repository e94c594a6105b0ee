#include <gtest/gtest.h>

#include <cstdlib>
#include <set>

#include "support/mpi_world.hpp"

namespace roundel::testing {
namespace {

TEST(Autotune, TriesOtherBucketsOnAllRanksAtOnceThoughSomeJoinAndThenSettles) {
  Options options = options_for(Layout::pairs);
  options.autotune = true;
  Context context(MPI_COMM_WORLD, options);
  Gradients gradients(context, {{"a", {50'000}}, {"b", {50'000}}, {"c", {5}}}, Reduction::sum);
  const float* const first = gradients.view<float>("a").data();
  std::set<std::size_t> cuts;
  const auto step = [&](int ranks) {
    for (std::size_t index = 3; index-- > 0;) {
      gradients.view<float>(index)[4] = static_cast<float>(index + 1);
      gradients.ready(index);
    }
    gradients.wait();
    for (std::size_t index = 0; index < 3; ++index) {
      EXPECT_EQ(gradients.view<float>(index)[4], (index + 1) * ranks);
    }
    cuts.insert(gradients.bucket_count());
  };
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (int batch = 0; batch < 7; ++batch) step(context.size());
    if (context.rank() == 0) step(1);
    context.join();
  }
  EXPECT_EQ(cuts.size(), context.size() == 1 ? 1 : 2);
  EXPECT_EQ(gradients.view<float>("a").data(), first);

  const std::uint64_t before = context.statistics().operations;
  step(context.size());
  EXPECT_EQ(context.statistics().operations - before, gradients.bucket_count());
}

TEST(Autotune, KeepsAThresholdThatWasSetEvenOnOneRankOnly) {
  const auto cuts_tried = [](Options options) {
    options.autotune = true;
    Context context(MPI_COMM_WORLD, options);
    Gradients gradients(context, {{"a", {50'000}}, {"b", {50'000}}}, Reduction::sum);
    std::set<std::size_t> cuts;
    for (int step = 0; step < 15; ++step) {
      gradients.ready("b");
      gradients.ready("a");
      gradients.wait();
      cuts.insert(gradients.bucket_count());
    }
    return cuts.size();
  };
  Options options = options_for(Layout::one_node);
  EXPECT_EQ(cuts_tried(options), world_size() == 1 ? 1 : 2);
  for (const char* name : {"HOROVOD_FUSION_THRESHOLD", "ROUNDEL_FUSION_THRESHOLD"}) {
    if (world_rank() == 0) setenv(name, std::to_string(options.fusion_threshold).c_str(), 1);
    EXPECT_EQ(cuts_tried(options), 1) << name;
    unsetenv(name);
  }
  options.fusion_threshold /= 2;
  EXPECT_EQ(cuts_tried(options), 1);
}

}  // namespace
}  // namespace roundel::testing
