// The conformance suite: min and max of floats, which NCCL by itself would give without the NaNs.
#include <cmath>

#include "comm/conformance.hpp"

namespace roundel::testing {
namespace {

TEST_P(Collectives, MinAndMaxAreNanExactlyWhereAnyRankHasOne) {
  // Each rank's share of a reduce-scatter has all four cases.
  Values mine;
  for (int owner = 0; owner < size; ++owner) {
    const long double sign = owner % 2 == 0 ? 1 : -1;
    mine.insert(mine.end(), {owner == rank ? std::copysign(NAN, sign) : 1, rank - 1.5L,
                             rank == 0 ? HUGE_VALL : 2, rank == 0 ? -HUGE_VALL : 2});
  }
  const auto expect_shares = [&](const Values& values, Reduction reduction, std::size_t shares) {
    ASSERT_EQ(values.size(), 4 * shares);
    const bool least = reduction == Reduction::min;
    for (std::size_t first = 0; first < values.size(); first += 4) {
      EXPECT_TRUE(std::isnan(values[first]));
      EXPECT_EQ(values[first + 1], least ? -1.5 : size - 2.5);
      EXPECT_EQ(values[first + 2], least && size > 1 ? 2 : INFINITY);
      EXPECT_EQ(values[first + 3], !least && size > 1 ? 2 : -INFINITY);
    }
  };
  for (const DataType type : all_types()) {
    if (!is_floating(type)) continue;
    for (const Reduction reduction : {Reduction::min, Reduction::max}) {
      SCOPED_TRACE(to_string(type) + ' ' + to_string(reduction));
      const Buffer buffer = buffer_of(mine, type);
      const std::string input = buffer.bytes();
      const Rows share = context.reduce_scatter(buffer.tensor(), reduction);
      expect_shares(read_values(share.tensor, nullptr), reduction, 1);
      EXPECT_EQ(buffer.bytes(), input);
      context.allreduce(buffer.tensor(), reduction);
      expect_shares(buffer.values(), reduction, size);
    }
  }
}

}  // namespace
}  // namespace roundel::testing
