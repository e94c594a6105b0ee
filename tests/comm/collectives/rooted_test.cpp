// The conformance suite: reduce, gather and scatter, and the program's own buffers.
#include <cstdint>

#include "comm/conformance.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

TEST_P(Collectives, AReduceChangesOnlyTheRoot) {
  for (const DataType type :
       {DataType::boolean, DataType::int16, DataType::bfloat16, DataType::float32}) {
    for (const Reduction reduction : reductions_of(type)) {
      SCOPED_TRACE(to_string(type) + ' ' + to_string(reduction));
      const int root = static_cast<int>(below(size));
      const std::vector<Values> parts = values_of_each_rank(random_count(), type);
      const std::vector<double> weights = random_weights();
      ReduceOptions how = random_options(type, reduction);
      if (reduction == Reduction::weighted_average) how.weight = weights[rank];
      const Buffer buffer = buffer_of(parts[rank], type);
      Work work = context.reduce_async(buffer.tensor(), root, how);
      finish(work, {buffer.stream()});
      EXPECT_VALUES(buffer.values(),
                    rank == root ? reduce_serially(parts, type, how, weights) : parts[rank]);
    }
  }
}

TEST_P(Collectives, GatherAndScatterMoveEachRanksPart) {
  const DataType type = DataType::int16;
  for (const std::int64_t count : {0, 5, 1001}) {
    const int root = static_cast<int>(below(size));
    const std::vector<Values> parts = values_of_each_rank(count, type);
    Values all;
    Values uneven;
    std::vector<std::int64_t> splits(size);
    for (int other = 0; other < size; ++other) {
      splits[other] = count * other / size;
      all.insert(all.end(), parts[other].begin(), parts[other].end());
      uneven.insert(uneven.end(), parts[other].begin(), parts[other].begin() + splits[other]);
    }
    const Buffer whole = buffer_of(all, type);
    const Buffer part = blank(type, {count});
    context.scatter(rank == root ? std::optional<ConstTensor>(whole.tensor()) : std::nullopt,
                    part.tensor(), root);
    EXPECT_VALUES(part.values(), parts[rank]);

    const Buffer output = blank(type, {count * size});
    context.gather(part.tensor(), root, "",
                   rank == root ? std::optional(output.tensor()) : std::nullopt);
    if (rank == root) {
      EXPECT_VALUES(output.values(), all);
    }
    const Buffer some = buffer_of({parts[rank].begin(), parts[rank].begin() + splits[rank]}, type);
    const Rows rows = context.gather_async(some.tensor(), root).get();
    EXPECT_VALUES(read_values(rows.tensor, nullptr), rank == root ? uneven : Values{});
    EXPECT_EQ(rows.splits, rank == root ? splits : std::vector<std::int64_t>(size));
  }
}

TEST_P(Collectives, RootedOperationsHaveTheirOwnNamesAndGoOnWithoutAJoinedRank) {
  const Buffer one = buffer_of({1});
  const Tensor& tensor = one.tensor();
  EXPECT_TRUE(mentions(error_from<UsageError>([&] { context.scatter({}, tensor, rank); }),
                       {"scatter", "root must give"}));
  EXPECT_TRUE(mentions(error_from<UsageError>([&] { context.gather(tensor, size); }),
                       {"gather", "the root is"}));
  if (size == 1) return;
  const std::string error = error_from<MismatchError>([&] {
    rank == 0 ? context.reduce(tensor, 0, Reduction::sum)
              : static_cast<void>(context.gather(tensor, 0));
  });
  EXPECT_TRUE(mentions(error, {"reduce on rank 0", "gather on rank"}));
  if (rank > 0) {
    EXPECT_TRUE(mentions(error_from<MismatchError>([&] { context.gather(tensor, 0); }),
                         {"rank 0", "joined"}));
    context.reduce(tensor, 1, Reduction::sum);
    EXPECT_VALUES(one.values(), Values{rank == 1 ? size - 1.0L : 1});
    EXPECT_EQ(context.gather(tensor, 1).tensor.count(), rank == 1 ? size - 1 : 0);
    const Buffer sevens = buffer_of(Values(size, 7));
    context.scatter(rank == 1 ? std::optional<ConstTensor>(sevens.tensor()) : std::nullopt, tensor,
                    1);
    EXPECT_VALUES(one.values(), Values{7});
  }
  context.join();
}

TEST_P(Collectives, SixteenBitFloatsMayTravelInTheirOwnType) {
  for (const auto& [compression, type] : {std::pair{Compression::float16, DataType::float16},
                                          std::pair{Compression::bfloat16, DataType::bfloat16}}) {
    for (const Reduction reduction : {Reduction::sum, Reduction::average}) {
      ReduceOptions how(reduction);
      how.compression = compression;
      // These sums are exact in 16 bits, whether they are divided first or last.
      const Values mine(3 * size, (rank + 1.0L) * size);
      const long double result =
          size * (size + 1) / 2.0L * (reduction == Reduction::sum ? size : 1);
      const Buffer buffer = buffer_of(mine, type);
      EXPECT_VALUES(read_values(context.reduce_scatter(buffer.tensor(), how).tensor, nullptr),
                    Values(3, result));
      const std::uint64_t before = context.statistics().bytes;
      context.allreduce(buffer.tensor(), how);
      EXPECT_VALUES(buffer.values(), Values(mine.size(), result));
      EXPECT_EQ(context.statistics().bytes - before, 2 * mine.size());
      const Buffer other = buffer_of(mine, type);
      const Buffer beside = buffer_of(mine, type);
      context.allreduce_group({other.tensor(), beside.tensor()}, how);
      EXPECT_VALUES(beside.values(), Values(mine.size(), result));
      const Buffer doubles = buffer_of(mine, DataType::float64);
      EXPECT_THROW(context.allreduce(doubles.tensor(), how), UsageError);
    }
  }
}

TEST_P(Collectives, AnAllocatedBufferIsZeroedAndReducesRightAtAnyOffset) {
  constexpr std::int64_t count = 9000;
  const std::shared_ptr<void> memory =
      context.allocate((count + 16) * sizeof(std::int64_t), place::memory());
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.get()) % 256, 0);
  const auto view = [&](int offset) {
    const Tensor tensor(static_cast<std::int64_t*>(memory.get()) + offset, {count});
    return place::memory() == Memory::device ? tensor.on_device() : tensor;
  };
  EXPECT_VALUES(read_values(view(16), nullptr), Values(count));
  for (const int offset : {3, rank % 16}) {
    const std::vector<Values> parts = values_of_each_rank(count, DataType::int64);
    write_values(view(offset), parts[rank], nullptr);
    context.allreduce(view(offset), Reduction::max);
    EXPECT_VALUES(read_values(view(offset), nullptr),
                  reduce_serially(parts, DataType::int64, Reduction::max));
  }
  if (size == 1) return;
  EXPECT_TRUE(mentions(error_from<MismatchError>([&] { context.allocate(rank); }),
                       {"disagree on a buffer", "0 bytes"}));
}

}  // namespace
}  // namespace roundel::testing
