// The conformance suite: operations that keep a tensor's shape.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "comm/conformance.hpp"

namespace roundel::testing {
namespace {

/// Whether the order of additions is the library's, and not NCCL's.
bool reduces_on_the_host(const Context& context) {
  return place::memory() == Memory::host || context.gpu_path() == GpuPath::mpi;
}

std::vector<Tensor> tensors_of(const std::vector<Buffer>& buffers) {
  std::vector<Tensor> tensors;
  tensors.reserve(buffers.size());
  for (const Buffer& buffer : buffers) tensors.push_back(buffer.tensor());
  return tensors;
}

std::vector<Stream> all_streams() { return {place::stream(0), place::stream(1), place::stream(2)}; }

TEST_P(Collectives, EveryAllreduceEqualsASerialComputation) {
  enum Form { in_place, apart, group };
  struct Case {
    ReduceOptions how;
    Form form;
    std::vector<Buffer> inputs{};
    std::vector<Buffer> outputs{};
    std::vector<Expected> expected{};
    Values given{};
    Work work{};
  };
  for (const DataType type : all_types()) {
    std::vector<Case> cases;
    for (const Reduction reduction : reductions_of(type)) {
      for (const Form form : {in_place, apart, group}) {
        Case& next = cases.emplace_back(Case{random_options(type, reduction), form});
        const std::vector<double> weights = random_weights();
        if (reduction == Reduction::weighted_average) next.how.weight = weights[rank];
        for (std::int64_t left = form == group ? 1 + below(3) : 1; left > 0; --left) {
          const std::vector<Values> parts = values_of_each_rank(random_count(), type);
          next.given = parts[rank];
          next.inputs.push_back(buffer_of(next.given, type));
          const Buffer& input = next.inputs.back();
          next.outputs.push_back(form == apart ? blank(type, input.tensor().shape()) : input);
          next.expected.push_back(reduce_serially(parts, type, next.how, weights));
        }
      }
    }
    // All are in flight at once, so some are fused; and each rank submits in its own order.
    std::vector<std::size_t> order(cases.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), own_random);
    for (const std::size_t index : order) {
      Case& next = cases[index];
      const std::string name = std::to_string(index);
      const Tensor& input = next.inputs[0].tensor();
      if (next.form == in_place) next.work = context.allreduce_async(input, next.how, name);
      if (next.form == apart) {
        next.work = context.allreduce_async(input, next.outputs[0].tensor(), next.how, name);
      }
      if (next.form == group) {
        next.work = context.allreduce_group_async(tensors_of(next.inputs), next.how, name);
      }
    }
    std::string results;
    for (Case& done : cases) {
      SCOPED_TRACE(to_string(type) + ' ' + to_string(done.how.reduction) + " in form " +
                   std::to_string(done.form));
      finish(done.work, all_streams());
      for (std::size_t index = 0; index < done.outputs.size(); ++index) {
        const std::string bytes = done.outputs[index].bytes();
        EXPECT_VALUES(from_bytes(bytes, type), done.expected[index]);
        results += bytes;
      }
      if (done.form == apart) {
        EXPECT_VALUES(done.inputs[0].values(), done.given);
      }
    }
    EXPECT_TRUE(same_on_all_ranks(results.data(), results.size())) << to_string(type);
  }
}

// Alone and unscaled, a tensor takes the path without packing.
TEST_P(Collectives, EveryBlockingAllreduceOfOneTensorEqualsASerialComputation) {
  for (const DataType type : all_types()) {
    for (const Reduction reduction : reductions_of(type)) {
      const std::vector<Values> parts = values_of_each_rank(1 + 2 * below(40), type);
      const Buffer input = buffer_of(parts[rank], type);
      const std::int64_t form = below(3);
      const Buffer output = form == 0 ? blank(type, input.tensor().shape()) : input;
      if (form == 0) context.allreduce(input.tensor(), output.tensor(), reduction);
      if (form == 1) context.allreduce(input.tensor(), reduction);
      if (form == 2) context.allreduce_group({input.tensor()}, reduction);
      EXPECT_VALUES(read_values(output.tensor(), any_stream()),
                    reduce_serially(parts, type, reduction, std::vector<double>(size, 1)))
          << to_string(type) << ' ' << to_string(reduction);
    }
  }
}

TEST_P(Collectives, ARankWithNoWeightIsNotReadAndNoWeightAtAllGivesZero) {
  const bool has_weight = rank == 0;
  const Buffer some = buffer_of({has_weight ? 10 : NAN});
  context.allreduce(some.tensor(), ReduceOptions::weighted_average(has_weight ? 3 : 0));
  EXPECT_VALUES(some.values(), Values{10});
  const Buffer none = buffer_of({NAN});
  context.allreduce(none.tensor(), ReduceOptions::weighted_average(0));
  EXPECT_VALUES(none.values(), Values{0});
}

TEST_P(Collectives, SixteenBitAveragesNeitherOverflowNorUnderflowAndAreRoundedOnce) {
  const Buffer halves = buffer_of({30000, 0x1p-24L}, DataType::float16);
  context.allreduce(halves.tensor(), Reduction::average);
  EXPECT_VALUES(halves.values(), Values{30000, 0x1p-24L});

  // Sums of these are exact in a float, so there is only one right answer.
  const std::vector<Values> parts = values_of_each_rank(501, DataType::bfloat16);
  const Buffer brains = buffer_of(parts[rank], DataType::bfloat16);
  context.allreduce(brains.tensor(), Reduction::average);
  const Values exact = reduce_serially(parts, DataType::bfloat16, Reduction::average).values;
  EXPECT_VALUES(brains.values(),
                from_bytes(to_bytes(exact, DataType::bfloat16), DataType::bfloat16));
}

TEST_P(Collectives, ANanOnAnyRankReachesTheResult) {
  for (const Reduction reduction : {Reduction::sum, Reduction::min, Reduction::max}) {
    Values values(size, 1);
    values[rank] = NAN;
    const Buffer buffer = buffer_of(values);
    context.allreduce(buffer.tensor(), reduction);
    for (const long double value : buffer.values()) EXPECT_TRUE(std::isnan(value));
  }
}

TEST_P(Collectives, BroadcastWorksForEveryTypeFromEveryRoot) {
  int turn = 0;
  for (const DataType type : all_types()) {
    const int root = turn++ % size;
    std::vector<Buffer> buffers;
    std::vector<Values> expected;
    for (int tensor = 0; tensor < 6; ++tensor) {
      const std::vector<Values> parts = values_of_each_rank(random_count(), type);
      buffers.push_back(buffer_of(parts[rank], type));
      expected.push_back(parts[root]);
    }
    const std::vector<Tensor> tensors = tensors_of(buffers);
    Work single = context.broadcast_async(tensors[0], root, "single");
    Work group = context.broadcast_group_async({tensors[1], tensors[2]}, root, "group");
    finish(single, all_streams());
    finish(group, all_streams());
    for (int tensor = 0; tensor < 3; ++tensor) {
      EXPECT_VALUES(buffers[tensor].values(), expected[tensor]) << to_string(type);
    }
    context.broadcast(tensors[3], root);
    context.broadcast_group({tensors[4], tensors[5]}, root);
    for (int tensor = 3; tensor < 6; ++tensor) {
      EXPECT_VALUES(buffers[tensor].values(), expected[tensor]) << to_string(type);
    }
  }
  const std::string text("a\0b", 3);
  EXPECT_EQ(context.broadcast_bytes(rank == size - 1 ? text : "longer text", size - 1), text);
  EXPECT_EQ(context.broadcast_bytes(rank == 0 ? "" : "something", 0), "");
}

TEST_P(Collectives, NoRankLeavesABarrierBeforeTheLastHasEntered) {
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  if (rank == size - 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::int64_t last_entry = now();
  context.barrier();
  const std::int64_t left = now();
  MPI_Allreduce(MPI_IN_PLACE, &last_entry, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
  EXPECT_GE(left, last_entry);
}

TEST_P(Collectives, AnyOrderAndTimingGiveTheSameBits) {
  if (!reduces_on_the_host(context)) GTEST_SKIP() << "NCCL's order depends on what is fused";
  constexpr int tensors = 50;
  std::vector<Values> inputs(tensors);
  for (int tensor = 0; tensor < tensors; ++tensor) {
    inputs[tensor].resize(tensor * tensor / 2 + 1);
    for (long double& value : inputs[tensor]) value = std::normal_distribution<>()(own_random);
  }
  std::vector<int> order(tensors);
  std::iota(order.begin(), order.end(), 0);
  std::string first;
  for (int run = 0; run < 5; ++run) {
    std::vector<Buffer> buffers;
    buffers.reserve(tensors);
    for (const Values& input : inputs) buffers.push_back(buffer_of(input));
    std::shuffle(order.begin(), order.end(), own_random);
    std::vector<Work> works;
    for (const int tensor : order) {
      const std::chrono::microseconds delay(own_random() % 900);
      if (own_random() % 8 == 0) std::this_thread::sleep_for(delay);
      works.push_back(context.allreduce_async(buffers[tensor].tensor(), Reduction::sum,
                                              std::to_string(tensor)));
    }
    for (Work& work : works) work.wait();
    std::string results;
    for (const Buffer& buffer : buffers) results += buffer.bytes();
    if (run == 0) first = results;
    ASSERT_TRUE(results == first) << "run " << run;
  }
  EXPECT_TRUE(same_on_all_ranks(first.data(), first.size()));
}

TEST_P(Collectives, UnnamedOperationsMatchByOrderAndADroppedHandleWaits) {
  std::vector<Buffer> buffers;
  std::vector<Work> works;
  for (int index = 0; index < 20; ++index) {
    buffers.push_back(buffer_of({index + 1.0L}, DataType::int32, {}));
    works.push_back(context.allreduce_async(buffers.back().tensor(), Reduction::sum));
  }
  works.clear();
  for (int index = 0; index < 20; ++index) {
    EXPECT_VALUES(buffers[index].values(), Values{(index + 1.0L) * size});
  }
}

TEST_P(Collectives, CopyMovesDataBetweenTheHostAndThePlace) {
  const auto on_stream = [](int stream, const Values& values) {
    return Buffer(to_bytes(values, DataType::int32), DataType::int32, {3}, place::stream(stream));
  };
  std::vector<std::int32_t> host{1, 2, 3};
  const Buffer first = on_stream(1, {0, 0, 0});
  context.copy(host, first.tensor());
  host.assign(3, 0);
  EXPECT_VALUES(read_values(first.tensor(), place::stream(2)), Values{1, 2, 3});

  const Buffer second = on_stream(2, {4, 5, 6});
  context.copy(second.tensor(), first.tensor());
  EXPECT_VALUES(first.values(), Values{4, 5, 6});

  const Buffer third = on_stream(1, {7, 8, 9});
  context.copy(third.tensor(), host);
  EXPECT_EQ(host, (std::vector{7, 8, 9}));
}

}  // namespace
}  // namespace roundel::testing
