// The training helpers, on 3 ranks.
#include <cmath>
#include <numeric>

#include "support/mpi_world.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

using Indices = std::vector<std::int64_t>;

Indices epoch_over(int ranks, std::int64_t epoch, const SamplerOptions& options) {
  std::vector<Sampler> samplers;
  samplers.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    samplers.emplace_back(Batching{10, 4}, rank, ranks, options);
  }
  Indices all;
  for (std::int64_t step = 3 * epoch; step < 3 * epoch + 3; ++step) {
    for (Sampler& sampler : samplers) {
      const Shard shard = sampler.shard(step);
      EXPECT_EQ(shard.epoch, epoch);
      EXPECT_EQ(shard.global_size, step % 3 == 2 ? 2 : 4);
      EXPECT_LE(shard.indices.size(), (4U + ranks - 1) / ranks);
      all.insert(all.end(), shard.indices.begin(), shard.indices.end());
    }
  }
  return all;
}

// Checkpoints rely on these very orders.
TEST(Sampler, GivesOneFixedOrderOnAnyNumberOfRanks) {
  for (const int ranks : {1, 2, 3, 7}) {
    EXPECT_EQ(epoch_over(ranks, 0, {}), (Indices{5, 6, 3, 0, 1, 9, 8, 4, 7, 2}));
    EXPECT_EQ(epoch_over(ranks, 3, {7}), (Indices{4, 3, 8, 7, 0, 6, 1, 2, 9, 5}));
    EXPECT_EQ(epoch_over(ranks, 1, {7, false}), (Indices{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  }
}

TEST(Sampler, GoesBackToAnEarlierEpoch) {
  Sampler sampler({10, 4}, 0, 1);
  EXPECT_EQ(sampler.steps_per_epoch(), 3);
  EXPECT_NE(sampler.shard(3).indices, (Indices{5, 6, 3, 0}));
  EXPECT_EQ(sampler.shard(0).indices, (Indices{5, 6, 3, 0}));
}

TEST(Sampler, RefusesBadSizes) {
  const auto refusal = [](Batching batching, int rank, std::int64_t step) {
    return error_from<UsageError>([&] { Sampler(batching, rank, 2).shard(step); });
  };
  EXPECT_TRUE(mentions(refusal({0, 4}, 0, 0), {"at least one sample"}));
  EXPECT_TRUE(mentions(refusal({-1, 4}, 0, 0), {"-1 samples"}));
  EXPECT_TRUE(mentions(refusal({5, 0}, 0, 0), {"batches of 0"}));
  EXPECT_TRUE(mentions(refusal({5, 4}, 2, 0), {"rank 2 of 2"}));
  EXPECT_TRUE(mentions(refusal({5, 4}, 0, -1), {"no step -1"}));
  EXPECT_THROW(SampleRange{}.part(0, 0), UsageError);
}

class Helpers : public ::testing::Test {
 protected:
  Context context{MPI_COMM_WORLD, options_for(Layout::pairs)};
  const int rank = context.rank();
};

TEST_F(Helpers, BroadcastStateMatchesMixedTensorsByName) {
  std::vector<float> weights(5, static_cast<float>(rank));
  std::vector<float> bias(2, static_cast<float>(10 + rank));
  std::int64_t step = 100 + rank;
  std::vector<NamedTensor> state{{"weights", weights},
                                 {"step", Tensor(&step, {})},
                                 {"bias", bias},
                                 {"tied", bias},
                                 {"empty", {}}};
  std::swap(state[0], state[rank]);
  broadcast_state(context, state, 2);
  EXPECT_EQ(weights, std::vector<float>(5, 2));
  EXPECT_EQ(bias, std::vector<float>(2, 12));
  EXPECT_EQ(step, 102);
}

TEST_F(Helpers, BroadcastStateNamesWhatDiffersAndChangesNothing) {
  std::vector<float> same(1, static_cast<float>(rank));
  std::vector<float> weights(rank == 2 ? 4 : 3);
  std::vector<NamedTensor> state{{"same", same}, {"weights", weights}};
  if (rank == 1) state.push_back({"extra", {}});
  EXPECT_TRUE(mentions(error_from<MismatchError>([&] { broadcast_state(context, state); }),
                       {"2 of 3 tensors", "\"weights\" is", "float32 [3] on ranks 0-1",
                        "float32 [4] on rank 2 (node1)", "\"extra\" is", "missing on ranks 0, 2"}));
  EXPECT_EQ(same[0], static_cast<float>(rank));
}

TEST_F(Helpers, StateRefusesBadLists) {
  const auto refusal = [&](const std::vector<NamedTensor>& state, int root = 0) {
    return error_from<UsageError>([&] { broadcast_state(context, state, root); });
  };
  EXPECT_TRUE(mentions(refusal({{"a", {}}, {"a", {}}}), {"two tensors are named \"a\""}));
  EXPECT_TRUE(mentions(refusal({{"", {}}}), {"needs a name"}));
  EXPECT_TRUE(mentions(refusal({{"a", {nullptr, DataType::int8, {2}}}}), {"\"a\" is null"}));
  EXPECT_TRUE(mentions(refusal({}, 3), {"the root is 3"}));
}

TEST_F(Helpers, CheckReplicasFindsOneChangedBitAndIsCheapOtherwise) {
  std::vector<std::uint8_t> large((4 << 20) + 3, 7);
  std::vector<double> small{1, std::nan("")};
  const std::vector<NamedTensor> state{{"large", large}, {"small", small}};
  check_replicas(context, state);
  EXPECT_EQ(context.statistics().bytes, 16U);

  if (rank == 1) large.back() ^= 1U;
  const std::string message = error_from<MismatchError>([&] { check_replicas(context, state); });
  EXPECT_TRUE(mentions(message, {"1 of 2 tensors", "\"large\"", "rank 1 (node0)", "ranks 0, 2"}));
  EXPECT_EQ(occurrences(message, "small"), 0);

  broadcast_state(context, state);
  EXPECT_NO_THROW(check_replicas(context, state));
}

TEST_F(Helpers, MetricsAreWeightedOverTheRanksThatHaveThem) {
  Metrics mine{{"loss", {rank == 0 ? std::nan("") : rank * 3.0, 1.0 * rank}}, {"none", {5, 0}}};
  if (rank > 0) mine["some"] = {2.0 * rank};
  const Metrics all = average_metrics(context, mine);
  ASSERT_EQ(all.size(), 3U);
  EXPECT_EQ(all.at("loss").value, 5);
  EXPECT_EQ(all.at("loss").weight, 3);
  EXPECT_EQ(all.at("some").value, 3);
  EXPECT_TRUE(std::isnan(all.at("none").value));
  EXPECT_TRUE(mentions(error_from<UsageError>([&] {
                         average_metrics(context, {{"a", {1, -1}}});
                       }),
                       {"\"a\"", "not negative"}));
}

TEST_F(Helpers, RanksThatHaveJoinedAreLeftOut) {
  if (rank > 0) {
    EXPECT_EQ(average_metrics(context, {{"loss", {1.0 * rank}}}).at("loss").value, 1.5);
    EXPECT_EQ(average_metrics(context, {{std::to_string(rank), {1.0 * rank}}}).at("2").value, 2);
    int value = rank;
    const std::string message = error_from<MismatchError>([&] {
      check_replicas(context, {{"value", Tensor(&value, {})}});
    });
    EXPECT_TRUE(mentions(message, {"rank 1", "rank 2"}));
    EXPECT_EQ(occurrences(message, "missing"), 0);
  }
  context.join();
}

}  // namespace
}  // namespace roundel::testing
