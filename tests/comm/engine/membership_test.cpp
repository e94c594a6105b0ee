// The conformance suite: operations that only some of the ranks take part in.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "comm/conformance.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

TEST_P(Collectives, RanksThatHaveJoinedChangeNoResult) {
  for (const DataType type : all_types()) {
    std::vector<int> active(size);
    std::iota(active.begin(), active.end(), 0);
    std::shuffle(active.begin(), active.end(), random);
    active.resize(1 + below(std::max(size - 1, 1)));
    std::sort(active.begin(), active.end());
    const bool takes_part = std::binary_search(active.begin(), active.end(), rank);

    for (const Reduction reduction : reductions_of(type)) {
      SCOPED_TRACE(to_string(type) + ' ' + to_string(reduction));
      const std::vector<Values> parts = values_of_each_rank(size * (1 + below(9)), type);
      const std::vector<double> weights = random_weights();
      ReduceOptions how = random_options(type, reduction);
      const bool scatters = below(3) == 0;
      if (!takes_part) continue;

      std::vector<Values> active_parts;
      std::vector<double> active_weights;
      for (const int other : active) {
        active_parts.push_back(parts[other]);
        active_weights.push_back(weights[other]);
      }
      const Expected expected = reduce_serially(active_parts, type, how, active_weights);
      if (reduction == Reduction::weighted_average) how.weight = weights[rank];
      const Buffer buffer = buffer_of(parts[rank], type);
      if (scatters) {
        const std::size_t share = parts[rank].size() / size;
        EXPECT_VALUES(read_values(context.reduce_scatter(buffer.tensor(), how).tensor, nullptr),
                      expected.slice(rank * share, share));
      } else {
        context.allreduce(buffer.tensor(), how);
        EXPECT_VALUES(buffer.values(), expected);
      }
    }
    const int last = context.join();
    EXPECT_TRUE(std::binary_search(active.begin(), active.end(), last)) << last;
    EXPECT_TRUE(same_on_all_ranks(&last, sizeof last));
  }
}

TEST_P(Collectives, WithTwoOfFourJoinedTwoAndFourGiveThreeTwoAndEight) {
  on_first_ranks(4, [&](Context& four) {
    const auto reduced = [&](Reduction reduction) {
      const Buffer buffer = buffer_of({four.rank() == 1 ? 2.0L : 4.0L});
      four.allreduce(buffer.tensor(), reduction);
      return buffer.values();
    };
    if (four.rank() % 2 == 1) {
      EXPECT_VALUES(reduced(Reduction::average), Values{3});
      EXPECT_VALUES(reduced(Reduction::min), Values{2});
      EXPECT_VALUES(reduced(Reduction::product), Values{8});
    }
    four.join();
  });
}

TEST_P(Collectives, AJoinedRankAddsNoRowsAndCannotBeARootOrReceiveFromAll) {
  on_first_ranks(3, [&](Context& three) {
    if (three.rank() > 0) {
      const Values mine = three.rank() == 1 ? Values{1, 2} : Values{3, 4, 5};
      const Rows rows = three.allgather(buffer_of(mine).tensor());
      EXPECT_VALUES(read_values(rows.tensor, nullptr), Values{1, 2, 3, 4, 5});
      EXPECT_EQ(rows.splits, (std::vector<std::int64_t>{0, 2, 3}));

      const Buffer buffer = buffer_of(Values(3, three.rank()));
      const SparseRows sparse =
          three.allreduce_sparse({9, 9, three.rank()}, buffer.tensor(), Reduction::average);
      EXPECT_EQ(sparse.indices, (std::vector<std::int64_t>{1, 2, 9}));
      EXPECT_VALUES(read_values(sparse.values.tensor, nullptr), Values{0.5, 1, 3});

      EXPECT_TRUE(mentions(error_from<MismatchError>([&] { three.broadcast(buffer.tensor(), 0); }),
                           {"rank 0", "joined"}));
      EXPECT_TRUE(mentions(error_from<MismatchError>([&] { three.alltoall(buffer.tensor()); }),
                           {"rank 0", "joined"}));
      three.broadcast(buffer.tensor(), 2);
      EXPECT_VALUES(buffer.values(), Values{2, 2, 2});
      three.barrier();
    }
    three.join();
  });
}

TEST_P(Collectives, UnevenBatchesEndWithEqualWeightsInEveryEpoch) {
  on_first_ranks(3, [&](Context& three) {
    GradientOptions options;
    options.memory = place::memory();
    Gradients gradients(three, {{"w", {1}}}, options);
    long double weight = 0;
    long double expected = 0;
    for (int epoch = 0; epoch < 3; ++epoch) {
      const int longest = (2 + epoch) % 3;
      for (int batch = 0; batch < (three.rank() == longest ? 11 : 10); ++batch) {
        write_values(gradients.tensor("w"), {3.0L * three.rank() + 3}, nullptr);
        gradients.ready("w");
        gradients.wait(nullptr);
        weight -= std::round(read_values(gradients.tensor("w"), nullptr)[0]);
      }
      const int last = three.join();
      EXPECT_EQ(last, longest);
      const Buffer weights = buffer_of({weight});
      three.broadcast(weights.tensor(), last);
      weight = weights.values()[0];
      expected -= 10 * 6 + 3 * longest + 3;
      EXPECT_EQ(weight, expected);
    }
  });
}

TEST_P(Collectives, ASubsetIsAContextOfItsOwnInTheOrderGiven) {
  for (int turn = 0; turn < 2; ++turn) {
    std::vector<int> members(size);
    std::iota(members.begin(), members.end(), 0);
    std::shuffle(members.begin(), members.end(), random);
    members.resize(1 + below(size));
    const auto position = std::find(members.begin(), members.end(), rank) - members.begin();

    std::optional<Context> set = context.subset(members);
    ASSERT_EQ(set.has_value(), position < std::ssize(members));
    const Buffer everyone = buffer_of({1}, DataType::int32);
    Work beside = context.allreduce_async(everyone.tensor(), Reduction::sum);
    if (set) {
      EXPECT_EQ(set->rank(), position);
      const Buffer mine = buffer_of({0.0L + rank}, DataType::int32);
      EXPECT_VALUES(read_values(set->allgather(mine.tensor()).tensor, nullptr),
                    Values(members.begin(), members.end()));
      set->allreduce(mine.tensor(), Reduction::sum);
      EXPECT_VALUES(mine.values(), Values{std::accumulate(members.begin(), members.end(), 0.0L)});
    }
    beside.wait();
    EXPECT_VALUES(everyone.values(), Values{0.0L + size});
  }
}

TEST_P(Collectives, MembersAloneCanMakeASubsetWhileTheOthersGoOn) {
  context.expect_subsets();
  const Buffer everyone = buffer_of({1}, DataType::int32);
  Work beside = context.allreduce_async(everyone.tensor(), Reduction::sum);
  std::vector<int> members;
  for (int other = size - 1; other >= 0; other -= 2) members.push_back(other);
  if (rank % 2 != members[0] % 2) {
    EXPECT_THROW(context.subset_by_members(members), UsageError);
  } else {
    Context set = context.subset_by_members(members);
    EXPECT_EQ(set.gpu_path(), context.gpu_path());
    const Buffer mine = buffer_of({0.0L + rank}, DataType::int32);
    EXPECT_VALUES(read_values(set.allgather(mine.tensor()).tensor, nullptr),
                  Values(members.begin(), members.end()));
  }
  beside.wait();
  if (size > 1 && rank < 2) {
    EXPECT_THROW(context.subset_by_members({rank, 1 - rank}), MismatchError);
  }
}

// As in FSDP's hybrid sharding, each rank is in three groups. Here it even submits to them in an
// order of its own, which NCCL alone would not survive.
TEST_P(Collectives, TheRowsAndColumnsOfAMeshWorkAtOnceOnTheParentsPath) {
  std::vector<Context> sets;
  for (const bool by_row : {true, false}) {
    for (int line = 0; line < (by_row ? (size + 1) / 2 : std::min(size, 2)); ++line) {
      std::vector<int> members;
      for (int other = 0; other < size; ++other) {
        if ((by_row ? other / 2 : other % 2) == line) members.push_back(other);
      }
      if (std::optional<Context> set = context.subset(members)) sets.push_back(std::move(*set));
    }
  }
  std::vector<Context*> groups{&context, &sets.at(0), &sets.at(1)};
  for (int step = 0; step < (context.mpi_threads() ? 6 : 1); ++step) {
    // Without threads a group advances only while a rank waits for it, so the order must be equal.
    if (context.mpi_threads()) std::shuffle(groups.begin(), groups.end(), own_random);
    std::vector<Buffer> buffers;
    std::vector<Work> works;
    for (Context* group : groups) {
      EXPECT_EQ(group->gpu_path(), context.gpu_path());
      buffers.push_back(buffer_of({1.0L + step}));
      works.push_back(group->allreduce_async(buffers.back().tensor(), Reduction::sum));
    }
    for (std::size_t index = 0; index < 3; ++index) works[index].wait(buffers[index].stream());
    for (std::size_t index = 0; index < 3; ++index) {
      EXPECT_VALUES(buffers[index].values(), Values{(1.0L + step) * groups[index]->size()});
    }
  }
}

}  // namespace
}  // namespace roundel::testing
