// The conformance suite: sharded gradients, and MPI's algorithm.
#include <cmath>
#include <numeric>

#include "comm/conformance.hpp"

namespace roundel::testing {
namespace {

GradientOptions sharding(Reduction reduction, Compression compression = Compression::none) {
  GradientOptions options = in_the_place(reduction);
  options.sharded = true;
  options.compression = compression;
  return options;
}

TEST_P(Collectives, ShardsCoverEachGradientOnceAndGatheringJoinsThem) {
  for (const Compression compression : {Compression::none, Compression::float16}) {
    Gradients gradients(context,
                        {{"a", {3}},
                         {"b", {7, 43}},
                         {"totals", {5}, DataType::float32, /*exact=*/true},
                         {"c", {70}, DataType::float64}},
                        sharding(Reduction::sum, compression));
    const std::vector<std::vector<Values>> parts = values_for(gradients);
    Stream stream = exchange(gradients, parts);
    std::vector<Expected> sums;
    std::vector<Values> updated;
    for (const GradientSpec& spec : gradients.specs()) {
      sums.push_back(reduce_serially(parts[sums.size()], spec.type, Reduction::sum));
      if (compression != Compression::none && spec.name < "c") {
        sums.back().tolerances.assign(sums.back().values.size(), 0.004 * size * size);
      }
      updated.emplace_back(element_count(spec.shape), -1);
    }
    std::vector<std::int64_t> owned(sums.size());
    for (const auto& [index, begin, count] : gradients.shards()) {
      const Expected all(read_values(gradients.tensor(index), stream));
      EXPECT_VALUES(all.slice(begin, count).values, sums[index].slice(begin, count));
      std::iota(&updated[index][begin], &updated[index][begin] + count, begin);
      owned[index] += static_cast<std::int64_t>(count);
    }
    EXPECT_LE(owned[1], 301 / size + 64 + 32);
    context.allreduce(owned, Reduction::sum);
    EXPECT_EQ(owned, (std::vector<std::int64_t>{3, 301, std::int64_t{5} * size, 70}));

    std::vector<Buffer> weights;
    std::vector<Tensor> tensors;
    for (const GradientSpec& spec : gradients.specs()) {
      weights.push_back(buffer_of(updated[weights.size()], spec.type, spec.shape));
      tensors.push_back(weights.back().tensor());
    }
    gradients.gather(tensors);
    for (std::size_t index = 0; index < weights.size(); ++index) {
      std::iota(updated[index].begin(), updated[index].end(), 0);
      EXPECT_VALUES(weights[index].values(), updated[index]);
    }
    tensors[1] = tensors[0];
    EXPECT_THROW(gradients.gather(tensors), UsageError);
    EXPECT_THROW(gradients.gather({}), UsageError);
  }
}

TEST_P(Collectives, ALargeShardedGradientGathersIntoItsOwnMemory) {
  // On the host, enough chunks to go round the pipeline between nodes.
  const std::int64_t count = place::memory() == Memory::host ? 2'300'001 : 300'001;
  Gradients gradients(context, {{"large", {count}}}, sharding(Reduction::average));
  std::vector<float> ramp(count);
  for (int step = 0; step < 2; ++step) {
    std::iota(ramp.begin(), ramp.end(), static_cast<float>(step));
    // Only one rank's part is not zero, so that every sum is exact.
    std::vector<float> mine(count);
    for (std::int64_t at = rank; at < count; at += size)
      mine[at] = ramp[at] * static_cast<float>(size);
    Stream stream = any_stream();
    place::write(gradients.tensor(0).data(), mine.data(), count * sizeof(float), stream);
    gradients.ready(0, stream);
    gradients.wait(stream);
    gradients.gather({gradients.tensor(0)}, stream);
    place::read(mine.data(), gradients.tensor(0).data(), count * sizeof(float), stream);
    std::int64_t wrong = 0;
    for (std::int64_t at = 0; at < count; ++at)
      wrong += std::abs(mine[at] - ramp[at]) > 0.4F ? 1 : 0;
    EXPECT_EQ(wrong, 0);
  }
}

TEST_P(Collectives, MpisOwnAlgorithmGivesTheSameSums) {
  Options options = place::options_for(GetParam());
  options.algorithm = Algorithm::mpi;
  Context other(MPI_COMM_WORLD, options);
  for (const DataType type :
       {DataType::float32, DataType::float64, DataType::float16, DataType::int8}) {
    for (const Reduction reduction : {Reduction::average, Reduction::max}) {
      const std::vector<Values> parts = values_of_each_rank(77, type);
      const Buffer buffer = buffer_of(parts[rank], type);
      other.allreduce(buffer.tensor(), reduction);
      EXPECT_VALUES(buffer.values(), reduce_serially(parts, type, reduction));
    }
  }
}

}  // namespace
}  // namespace roundel::testing
