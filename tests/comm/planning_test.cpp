#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "comm/protocol/autotuner.hpp"
#include "comm/protocol/bucket_plan.hpp"
#include "comm/protocol/declaration.hpp"
#include "comm/protocol/fusion.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

using protocol::Kind;
using protocol::Request;
using protocol::Signature;

constexpr std::size_t mebibyte = std::size_t{1} << 20;

Request gradient(const std::string& name, std::int64_t count, DataType type = DataType::float32) {
  return {name, {Kind::allreduce, type, {count}}};
}

TEST(BucketPlan, BucketsTileTheMemoryAndKnowTheTensorsThatTheyHold) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Request> tensors;
    for (unsigned left = random() % 20; left > 0; --left) {
      tensors.push_back(gradient("", static_cast<std::int64_t>(random() % (1 << random() % 23)),
                                 random() % 4 ? DataType::float32 : DataType::float16));
    }
    const std::size_t threshold = trial % 10 == 0 ? 0 : random() % (4 * mebibyte);
    const protocol::BucketPlan plan = plan_buckets(tensors, threshold);

    std::size_t end = 0;
    for (const protocol::Bucket& bucket : plan.buckets) {
      ASSERT_EQ(bucket.bytes.begin, end);
      end = bucket.bytes.end;
      ASSERT_TRUE(threshold == 0 || bucket.bytes.size() <= std::max(threshold, mebibyte));
      std::vector<std::size_t> overlapping;
      for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
        const std::size_t first = plan.offsets[tensor];
        const std::size_t last = first + tensors[tensor].signature.bytes();
        ASSERT_EQ(first % cache_line, 0);
        if (std::max(first, bucket.bytes.begin) >= std::min(last, end)) continue;
        overlapping.push_back(tensor);
        ASSERT_EQ(tensors[tensor].signature.type, bucket.type);
      }
      ASSERT_EQ(bucket.tensors, overlapping);
      ASSERT_TRUE(threshold != 0 || overlapping.size() == 1);
    }
    ASSERT_EQ(end, plan.bytes);
  }
}

TEST(BucketPlan, TheBucketThatIsReadyLastIsSmallAndAHugeTensorIsSplit) {
  std::vector<Request> tensors;
  // The start and the first dense layer of VGG-16.
  for (const int size : {1728, 64, 36'864, 64, 2'359'296, 512, 102'760'448, 4096}) {
    tensors.push_back(gradient("", size));
  }
  const protocol::BucketPlan plan = plan_buckets(tensors, 32 * mebibyte);
  EXPECT_LE(plan.buckets.front().bytes.size(), protocol::front_bucket_bytes);
  EXPECT_GT(plan.buckets.front().tensors.size(), 1);
  const std::vector<std::size_t> first_dense_layer{6};
  EXPECT_EQ(std::count_if(plan.buckets.begin(), plan.buckets.end(),
                          [&](const auto& bucket) { return bucket.tensors == first_dense_layer; }),
            13);  // 392 MiB
}

TEST(Fusion, JoinsOnlyLikeOperationsAndKeepsUnderTheThreshold) {
  const Signature sum{Kind::allreduce, DataType::float32, {10}};
  const Signature largest{Kind::allreduce, DataType::float32, {10}, Reduction::max};
  const Signature integers{Kind::allreduce, DataType::int32, {10}};
  const Signature huge{Kind::allreduce, DataType::float32, {1000}};
  const Signature bucket{Kind::bucket, DataType::float32, {1}};
  const Signature from_zero{Kind::broadcast, DataType::int8, {3}, Reduction::sum, 0};
  const Signature from_one{Kind::broadcast, DataType::int8, {3}, Reduction::sum, 1};
  const std::vector<const Signature*> ready{&sum,      &largest,   &integers, &huge,
                                            &sum,      &bucket,    &bucket,   &from_zero,
                                            &from_one, &from_zero, &sum,      &sum};
  const std::vector<std::vector<std::size_t>> expected{{0, 4}, {1},    {2}, {3},     {5},
                                                       {6},    {7, 9}, {8}, {10, 11}};
  EXPECT_EQ(protocol::fuse(ready, 100), expected);
  EXPECT_EQ(protocol::fuse(ready, 0).size(), ready.size());
}

TEST(Declaration, TheFirstDifferenceIsDescribed) {
  const std::vector<std::string> hosts{"a", "a", "b"};
  const std::vector<Request> usual{gradient("w", 8), gradient("b", 2)};
  const auto with_last_rank = [&](const std::vector<Request>& other) {
    return protocol::compare_declarations({usual, usual, other}, hosts);
  };
  EXPECT_EQ(with_last_rank(usual), "");
  EXPECT_TRUE(mentions(with_last_rank({gradient("w", 8), gradient("b", 3)}),
                       {"\"b\"", "[2] on ranks 0-1 (a), [3] on rank 2 (b)"}));
  EXPECT_TRUE(mentions(with_last_rank({gradient("w", 8, DataType::float16), gradient("b", 3)}),
                       {"\"w\"", "float32 on", "float16 on"}));
  EXPECT_TRUE(mentions(with_last_rank({gradient("w", 8)}), {"index 1", "\"b\" on", "nothing on"}));
  EXPECT_TRUE(mentions(with_last_rank({gradient("b", 2), gradient("w", 8)}), {"index 0"}));
}

TEST(Autotuner, KeepsTheQuickestThresholdThenAlgorithmAndIgnoresOutliersAndNoise) {
  protocol::Autotuner tuner({32, Algorithm::direct}, {1, 4, 16}, {Algorithm::mpi});
  int steps = 0;
  for (; !tuner.finished(); ++steps) {
    const auto [threshold, algorithm] = tuner.current();
    double seconds = threshold == 4 ? 0.8 : threshold == 1 ? 0.795 : 1.0;
    if (algorithm == Algorithm::mpi) seconds -= 0.1;
    tuner.note_step(steps % 5 == 0 ? 50 : seconds);
  }
  EXPECT_EQ(steps, 50);
  EXPECT_EQ(tuner.current(), (protocol::Tuning{4, Algorithm::mpi}));
  EXPECT_DOUBLE_EQ(tuner.given_seconds(), 1.0);
  EXPECT_DOUBLE_EQ(tuner.best_seconds(), 0.7);
}

}  // namespace
}  // namespace roundel::testing
