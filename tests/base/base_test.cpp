#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "base/float16.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/protocol/messages.hpp"
#include "comm/settings/settings.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

TEST(Text, UsersNamesCarryNoControlCharacters) {
  const std::string hostile = "é\x1B[2J\n\xC2\x9B\xE2\x80\xAE\xFF.";
  const std::string shown = R"(é\x1B[2J\n\xC2\x9B\xE2\x80\xAE\xFF.)";
  EXPECT_EQ(describe_ranks({0}, {hostile}), "rank 0 (" + shown + ")");
  EXPECT_EQ(describe_ranks({0, 1}, {hostile, hostile, "b"}), "ranks 0-1 (" + shown + ")");
  EXPECT_EQ(describe(hostile, protocol::Kind::allreduce), "allreduce \"" + shown + "\"");
  const Settings settings =
      resolve_settings({}, {{"ROUNDEL_TIMEOUT", hostile}, {"ROUNDEL_" + hostile, "1"}});
  EXPECT_TRUE(mentions(settings.errors.at(0), {shown}));
  EXPECT_TRUE(mentions(settings.warnings.at(0), {shown}));

  ::testing::internal::CaptureStderr();
  Log(3, LogLevel::info).write(LogLevel::info, "a\r\x1B\nb");
  EXPECT_TRUE(mentions(::testing::internal::GetCapturedStderr(),
                       {"rank 3] info: a\\x0D\\x1B\n", "rank 3] info: b\n"}));
}

TEST(Text, RanksAreListedAsRunsWithHostsWhereThatHelps) {
  const std::vector<std::string> hosts{"a", "a", "a", "b", "b", "b"};
  EXPECT_EQ(describe_ranks({4}, hosts), "rank 4 (b)");
  EXPECT_EQ(describe_ranks({5, 0, 1, 2}, hosts), "ranks 0-2, 5");
  EXPECT_EQ(describe_ranks({3, 5}, hosts), "ranks 3, 5 (b)");
  EXPECT_EQ(describe_list({"x", "y", "z"}, 2), "x, y, and 1 more");
}

TEST(Shape, AbsurdOnesAreRefused) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 2}), 0);
  EXPECT_THROW(element_count({0, -1}), UsageError);
  EXPECT_THROW(element_count({1L << 40, 1L << 40}), UsageError);
}

TEST(Wire, AMessageThatIsCutShortOrOverlongIsAnError) {
  const std::string bytes =
      wire::encode(protocol::ResponseList{false, {}, {"a", "b"}, {{"c", "oops"}}, true});
  EXPECT_EQ(wire::decode<protocol::ResponseList>(bytes).responses.at(0).error, "oops");
  for (std::size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_THROW(wire::decode<protocol::ResponseList>(bytes.substr(0, length)), CommunicationError);
  }
  EXPECT_THROW(wire::decode<protocol::ResponseList>(bytes + 'x'), CommunicationError);
}

/// Checks a format against its definition: every value, and the rounding around every midpoint.
template <class Half>
void check_format(int fraction_bits, int bias) {
  const auto bits_of = [](float value) { return std::bit_cast<std::uint16_t>(Half(value)); };
  const int infinity = (2 * bias + 1) << fraction_bits;
  const auto defined_value = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int whole = (bits & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(whole, std::max(exponent, 1) - bias - fraction_bits);
  };
  for (int bits = 0; bits < infinity; ++bits) {
    const auto value = static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
    ASSERT_EQ(value, defined_value(bits));
    ASSERT_EQ(bits_of(value), bits);
    ASSERT_EQ(bits_of(-value), bits | 0x8000);
    const auto midpoint = static_cast<float>((defined_value(bits) + defined_value(bits + 1)) / 2);
    ASSERT_EQ(bits_of(midpoint), bits + bits % 2);
    ASSERT_EQ(bits_of(std::nextafter(midpoint, 0.0F)), bits);
    ASSERT_EQ(bits_of(std::nextafter(midpoint, INFINITY)), bits + 1);
  }
  EXPECT_EQ(static_cast<float>(Half(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7f800001U)))));
}

TEST(Float16, FollowsItsDefinition) { check_format<Float16>(10, 15); }
TEST(BFloat16, FollowsItsDefinition) { check_format<BFloat16>(7, 127); }

TEST(Text, AWaitIsGivenInWholeSecondsOrMinutes) {
  EXPECT_EQ(describe_wait(10.2, "for a batch"), "waited 10 s for a batch");
  EXPECT_EQ(describe_wait(595, "for a batch"), "waited 10 min for a batch");
}

}  // namespace
}  // namespace roundel::testing
