// Counts the bytes that the library copies while it reduces declared gradients. The linker sends
// its calls of memcpy and memmove here.
#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <random>

#include "base/float16.hpp"
#include "support/mpi_world.hpp"

namespace {
std::atomic<std::size_t> copied_bytes{0};
}

extern "C" {
void* __real_memcpy(void* target, const void* source, std::size_t bytes);
void* __real_memmove(void* target, const void* source, std::size_t bytes);

// Short copies are of names and flags, and their number depends on timing.
void* __wrap_memcpy(void* target, const void* source, std::size_t bytes) {
  if (bytes >= 1024) copied_bytes += bytes;
  return __real_memcpy(target, source, bytes);
}
void* __wrap_memmove(void* target, const void* source, std::size_t bytes) {
  if (bytes >= 1024) copied_bytes += bytes;
  return __real_memmove(target, source, bytes);
}
}

namespace roundel::testing {
namespace {

constexpr std::int64_t elements = 300'007;

std::size_t copied_in_a_step(Context& context, const GradientOptions& options) {
  Gradients gradients(context, {{"w", {elements}}}, options);
  if (options.reduction == Reduction::weighted_average) gradients.set_weight(context.rank() + 1);
  const auto step = [&] {
    gradients.ready("w");
    gradients.wait();
  };
  step();  // The first one grows the library's buffers.
  const std::size_t before = copied_bytes;
  step();
  return copied_bytes - before;
}

TEST(ZeroCopy, AWeightedAverageInOneNodeCopiesNothing) {
  Context context(MPI_COMM_WORLD, options_for(Layout::one_node));
  GradientOptions options(Reduction::weighted_average);
  EXPECT_EQ(copied_in_a_step(context, options), 0);
  options.sharded = true;
  EXPECT_EQ(copied_in_a_step(context, options), 0);
  // A compressed exchange does copy, which shows that the count works.
  options = Reduction::weighted_average;
  options.compression = Compression::float16;
  EXPECT_GT(copied_in_a_step(context, options), elements);
}

TEST(ZeroCopy, TheProgramsOwnTensorInAnAllocatedBufferIsNotCopied) {
  std::optional<Context> context(std::in_place, MPI_COMM_WORLD, options_for(Layout::one_node));
  const std::shared_ptr<void> memory = context->allocate((elements + 5) * sizeof(float));
  float* const values = static_cast<float*>(memory.get()) + 5;
  values[elements - 1] = 1;
  const std::size_t before = copied_bytes;
  context->allreduce(Tensor(values, {elements}), Reduction::sum);
  EXPECT_EQ(copied_bytes, before);
  context.reset();
  EXPECT_EQ(values[elements - 1], world_size());
}

TEST(ZeroCopy, AWeightedAverageBetweenNodesCopiesOnlyWhatASumDoes) {
  Context context(MPI_COMM_WORLD, options_for(Layout::pairs));
  const std::size_t of_a_sum = copied_in_a_step(context, Reduction::sum);
  EXPECT_LE(copied_in_a_step(context, Reduction::weighted_average), of_a_sum);
}

/// Random values, or NaNs on a rank whose weight is 0 and whose values must not be read.
template <class T>
void fill(const Tensor& tensor, double weight) {
  std::mt19937 random(world_rank());
  std::normal_distribution<float> normal;
  for (std::size_t index = 0; index < tensor.count(); ++index) {
    static_cast<T*>(tensor.data())[index] = static_cast<T>(weight == 0 ? NAN : normal(random));
  }
}

template <class T>
void expect_the_bits_of_an_allreduce(Context& context, DataType type, double weight) {
  Gradients gradients(context, {{"small", {7}, type}, {"large", {20'011}, type}},
                      Reduction::weighted_average);
  gradients.set_weight(weight);
  for (std::size_t index = 0; index < 2; ++index) {
    fill<T>(gradients.tensor(index), weight);
    gradients.ready(index);
  }
  gradients.wait();
  for (std::size_t index = 0; index < 2; ++index) {
    const Tensor reduced = gradients.tensor(index);
    std::vector<T> values(reduced.count());
    const Tensor expected(values.data(), type, reduced.shape());
    fill<T>(expected, weight);
    context.allreduce(expected, ReduceOptions::weighted_average(weight));
    EXPECT_EQ(std::memcmp(reduced.data(), values.data(), reduced.bytes()), 0) << to_string(type);
  }
}

TEST(ZeroCopy, AWeightedAverageHasTheBitsOfAnAllreduceHoweverItIsFused) {
  for (const Layout layout : distinct_layouts()) {
    for (const std::size_t threshold : {0, 1 << 20}) {
      SCOPED_TRACE(name_of(layout) + ", fused up to " + std::to_string(threshold));
      Options options = options_for(layout);
      options.fusion_threshold = threshold;
      Context context(MPI_COMM_WORLD, options);
      const double weight = context.rank() == 1 ? 0 : 3 + 2 * context.rank();
      expect_the_bits_of_an_allreduce<float>(context, DataType::float32, weight);
      expect_the_bits_of_an_allreduce<double>(context, DataType::float64, weight);
      expect_the_bits_of_an_allreduce<Float16>(context, DataType::float16, weight);
      expect_the_bits_of_an_allreduce<BFloat16>(context, DataType::bfloat16, weight);
      expect_the_bits_of_an_allreduce<float>(context, DataType::float32, 0);
    }
  }
}

}  // namespace
}  // namespace roundel::testing
