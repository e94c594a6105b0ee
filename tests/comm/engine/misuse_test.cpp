// The conformance suite: wrong calls are refused with a typed error, and harm nothing.
#include <cmath>
#include <numeric>

#include "comm/conformance.hpp"
#include "support/text_checks.hpp"

#define EXPECT_ERROR(Type, statement, ...) \
  EXPECT_TRUE(mentions(error_from<Type>([&] { statement; }), {__VA_ARGS__}))
#define EXPECT_REFUSED(statement, ...) EXPECT_ERROR(UsageError, statement, __VA_ARGS__)

namespace roundel::testing {
namespace {

using enum Reduction;

Tensor part_of(const Tensor& whole, std::size_t first, Shape shape) {
  void* data = static_cast<char*>(whole.data()) + first * size_of(whole.type());
  const Tensor part(data, whole.type(), std::move(shape));
  return whole.memory() == Memory::device ? part.on_device(whole.stream()) : part;
}

ReduceOptions scaled(double prescale, double postscale) {
  ReduceOptions how(sum);
  how.prescale = prescale;
  how.postscale = postscale;
  return how;
}

TEST_P(Collectives, AWrongCallIsRefusedOnItsOwnRank) {
  const Buffer floats = buffer_of(Values(12, 1));
  const Buffer whole_numbers = buffer_of(Values(12, 1), DataType::int32);
  const Tensor& all = floats.tensor();
  const Tensor& integers = whole_numbers.tensor();
  const Tensor three = part_of(all, 0, {3});
  // One rank alone, which shows that nothing was submitted.
  if (rank == size - 1) {
    EXPECT_REFUSED(context.allreduce(three, part_of(all, 4, {4}), sum, "x"), "\"x\"", "[4]", "[3]");
    EXPECT_REFUSED(context.allreduce(three, part_of(all, 1, {3}), sum), "overlaps");
    EXPECT_REFUSED(context.allreduce(all, integers, sum), "int32", "float32");
    EXPECT_REFUSED(context.allreduce_group({all, integers}, sum), "int32", "float32");
    EXPECT_REFUSED(context.broadcast_group({all, integers}, 0), "int32", "float32");
    EXPECT_REFUSED(context.allreduce_group({three, part_of(all, 2, {3})}, sum), "share memory");
    EXPECT_REFUSED(context.broadcast_group({all}, -1), "the root is -1");
    EXPECT_REFUSED(context.allreduce(integers, scaled(2, 1)), "only floats");
    EXPECT_REFUSED(context.allreduce(integers, weighted_average), "only floats");
    EXPECT_REFUSED(context.allreduce(all, scaled(1, INFINITY)), "finite");
    EXPECT_REFUSED(context.allreduce(all, ReduceOptions::weighted_average(-1)), "not negative");
    EXPECT_REFUSED(context.allreduce(all, ReduceOptions::weighted_average(NAN)), "finite");

    EXPECT_REFUSED(context.allgather(part_of(all, 0, {})), "scalar");
    EXPECT_REFUSED(context.allgather(Tensor(nullptr, DataType::int8, {1})), "null");
    EXPECT_REFUSED(context.allgather(three, "", part_of(all, 4, {2, 2})), "[2, 2]");
    EXPECT_REFUSED(context.reduce_scatter(three, sum, "", part_of(all, 4, {4})), "[4]");
    EXPECT_REFUSED(context.alltoall(three, Shape(size + 1)), "splits for");
    EXPECT_REFUSED(context.alltoall(three, Shape(size, 4)), "add up to its 3 rows");
    if (size > 1) {
      Shape splits(size);
      splits[0] = 4;
      splits[1] = -1;
      EXPECT_REFUSED(context.alltoall(three, splits), "negative");
      EXPECT_REFUSED(context.alltoall(part_of(all, 0, {1})), "Give splits");
    }
    EXPECT_REFUSED(context.allreduce_sparse({1, 2}, three, sum), "2 indices for 3 rows");
    EXPECT_REFUSED(context.allreduce_sparse({1, -2, 3}, three, sum), "negative");
    EXPECT_REFUSED(context.allreduce_sparse({1, 2, 3}, three, max), "summed or averaged");

    EXPECT_REFUSED(context.subset({}), "a subset needs");
    EXPECT_REFUSED(context.subset({0, 0}), "[0, 0]");
    EXPECT_REFUSED(context.subset({size}), "a subset needs");
    EXPECT_REFUSED(context.copy(all, three), "[12]", "[3]");
    EXPECT_REFUSED(context.copy(all, integers), "float32", "int32");
    EXPECT_REFUSED(Future<Rows>().get(), "no operation");
    EXPECT_REFUSED((Rows{all, {}, {}}.view<double>()), "float32", "float64");

    std::vector<float> on_host(12);
    if (place::memory() == Memory::host) {
      EXPECT_REFUSED(context.allreduce(all.on_device(), sum), "no GPU", "Options::device");
      EXPECT_REFUSED(context.copy(on_host, all.on_device()), "no GPU");
    } else {
      EXPECT_REFUSED(context.allreduce(all, on_host, sum), "host memory", "device memory");
    }
  }
  context.allreduce(all, sum);
  EXPECT_VALUES(floats.values(), Values(12, size));
  // The fixture's context may be shared with later tests, so a process set is closed instead.
  std::vector<int> everyone(size);
  std::iota(everyone.begin(), everyone.end(), 0);
  std::optional<Context> set = context.subset(everyone);
  ASSERT_TRUE(set.has_value());
  set->close();
  EXPECT_REFUSED(set->allgather(all), "closed");
  EXPECT_REFUSED(set->join(), "closed");
  EXPECT_REFUSED(set->subset({0}), "closed");
}

TEST_P(Collectives, RanksThatDisagreeAllGetAnErrorAndNoDataIsTouched) {
  if (size == 1) GTEST_SKIP() << "one rank cannot disagree";
  const bool odd = rank == size - 1;
  const Buffer buffer = buffer_of(Values(12, rank));
  const Tensor& all = buffer.tensor();
  const Tensor two = part_of(all, 0, {2});
  const Tensor rows = part_of(all, 0, odd ? Shape{2, 3} : Shape{3, 2});
  EXPECT_ERROR(MismatchError, context.allgather(rows), "after the first dimension", "[2]", "[3]");
  EXPECT_ERROR(MismatchError, context.reduce_scatter(rows, sum), "[2, 3]", "[3, 2]");
  EXPECT_ERROR(MismatchError, context.allreduce(all, scaled(odd ? 2 : 3, 1)), "prescale");
  EXPECT_ERROR(MismatchError, context.allreduce(all, scaled(1, odd ? 2 : 3)), "postscale");
  const Tensor next = part_of(all, 2, {odd ? 1 : 2});
  EXPECT_ERROR(MismatchError, context.allreduce_group({two, next}, sum), "shape at index 1");
  const std::vector<Tensor> group = odd ? std::vector{two} : std::vector{two, next};
  EXPECT_ERROR(MismatchError, context.broadcast_group(group, 0), "number of tensors");
  const Tensor output = part_of(all, 2, {odd ? size + 1 : size});
  EXPECT_ERROR(MismatchError, context.allgather(part_of(all, 0, {1}), "", output),
               "the output on rank " + std::to_string(size - 1));
  EXPECT_ERROR(MismatchError, context.subset({odd ? 1 : 0}), "disagree on a subset");
  if (place::memory() == Memory::device) {
    std::vector<float> on_host(12);
    EXPECT_ERROR(MismatchError, context.allreduce(odd ? Tensor(on_host) : all, sum), "its memory");
  }
  EXPECT_VALUES(buffer.values(), Values(12, rank));
  context.allreduce(all, max);
  EXPECT_VALUES(buffer.values(), Values(12, size - 1));
}

TEST_P(Collectives, MisusedGradientsAreRefusedAndTheStepStillWorks) {
  const std::vector<GradientSpec> specs{{"w", {1}}, {"b", {1}}};
  GradientOptions options(max);
  options.memory = place::memory();
  options.allow_unused = true;
  EXPECT_REFUSED(Gradients(context, specs, options), "only a sum or an average");
  options.reduction = weighted_average;
  options.passes_per_step = 0;
  EXPECT_REFUSED(Gradients(context, specs, options), "at least 1 pass");
  options.passes_per_step = 1;
  options.allow_unused = rank == 0;
  if (size > 1) {
    EXPECT_ERROR(MismatchError, Gradients(context, specs, options), "allow_unused");
  }
  EXPECT_REFUSED(Gradients(context, specs).set_weight(1), "weighted_average");

  options.allow_unused = false;
  Gradients gradients(context, specs, options);
  EXPECT_REFUSED(gradients.set_weight(-1), "not negative");
  EXPECT_REFUSED(gradients.set_passes_per_step(0), "at least 1 pass");
  EXPECT_REFUSED(gradients.used(2), "no gradient 2");
  write_values(gradients.tensor("w"), {rank == 0 ? 4.0L : 100.0L}, nullptr);
  gradients.set_weight(rank == 0 ? 1 : 0);
  gradients.ready("w");
  EXPECT_REFUSED(gradients.set_weight(2), "too late");
  EXPECT_REFUSED(gradients.zero(), "middle of a step");
  EXPECT_REFUSED(gradients.set_passes_per_step(2), "middle of a step");
  EXPECT_REFUSED(gradients.wait(nullptr), "\"b\"", "allow_unused");
  gradients.ready("b");
  gradients.wait();
  EXPECT_VALUES(read_values(gradients.tensor("w"), nullptr), Values{4});
}

}  // namespace
}  // namespace roundel::testing
