// A tensor of more elements than an int, and so MPI, can count.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "support/mpi_world.hpp"

namespace roundel::testing {
namespace {

constexpr std::int64_t count = (std::int64_t{1} << 31) + 1001;
/// A prime, so that a piece in the wrong place shows.
constexpr std::int64_t period = 1'000'003;

std::vector<std::int8_t> pattern(int factor) {
  std::vector<std::int8_t> values(period);
  for (std::int64_t index = 0; index < period; ++index) {
    values[index] = static_cast<std::int8_t>((index * index >> 3) % 41 * factor);
  }
  return values;
}

void fill(std::int8_t* data, int factor) {
  const std::vector<std::int8_t> values = pattern(factor);
  for (std::int64_t at = 0; at < count; at += period) {
    std::memcpy(data + at, values.data(), std::min(period, count - at));
  }
}

bool holds(const std::int8_t* data, int factor) {
  const std::vector<std::int8_t> values = pattern(factor);
  for (std::int64_t at = 0; at < count; at += period) {
    if (std::memcmp(data + at, values.data(), std::min(period, count - at)) != 0) return false;
  }
  return true;
}

TEST(Large, ATensorOfMoreThanTwoToThe31ElementsIsSummedBroadcastAndGathered) {
  ASSERT_EQ(world_size(), 2);
  const auto data = std::make_unique_for_overwrite<std::int8_t[]>(count);
  const Tensor tensor(data.get(), {count});
  for (const Layout layout : {Layout::one_node, Layout::last_alone}) {
    Context context(MPI_COMM_WORLD, options_for(layout));
    const int rank = context.rank();
    fill(data.get(), rank + 1);
    context.allreduce(tensor, Reduction::sum);
    ASSERT_TRUE(holds(data.get(), 3)) << name_of(layout);

    if (rank == 1) fill(data.get(), 2);
    context.broadcast(tensor, 1);
    ASSERT_TRUE(holds(data.get(), 2)) << name_of(layout);

    if (rank == 0) fill(data.get(), 1);
    context.allgather(Tensor(data.get(), {rank == 0 ? count : 0}), "", tensor);
    ASSERT_TRUE(holds(data.get(), 1)) << name_of(layout);
  }
}

}  // namespace
}  // namespace roundel::testing
