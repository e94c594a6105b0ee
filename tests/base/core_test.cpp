#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "base/float16.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/protocol/messages.hpp"
#include "comm/transport/topology.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

using namespace std::chrono_literals;

TEST(Settings, VariablesTakeUnitsAndOverrideTheProgram) {
  Options given;
  given.timeout = 5s;
  given.dead_after = 7s;
  const Settings settings = resolve_settings(given, {{"ROUNDEL_FUSION_THRESHOLD", " 1.5 MiB\r"},
                                                     {"ROUNDEL_STALL_WARNING", "250ms"},
                                                     {"ROUNDEL_TIMEOUT", "2h"},
                                                     {"ROUNDEL_DEAD_AFTER", ""},
                                                     {"ROUNDEL_LOG_LEVEL", "DEBUG"},
                                                     {"ROUNDEL_SHARED_MEMORY", "False"}});
  EXPECT_TRUE(settings.errors.empty() && settings.warnings.empty());
  EXPECT_EQ(settings.options.fusion_threshold, 3 << 19);
  EXPECT_EQ(settings.options.stall_warning, 250ms);
  EXPECT_EQ(settings.options.timeout, 2h);
  EXPECT_EQ(settings.options.dead_after, 7s);
  EXPECT_EQ(settings.options.log_level, LogLevel::debug);
  EXPECT_FALSE(settings.options.shared_memory);
}

TEST(Settings, HorovodsVariablesCountUnlessOursAreSet) {
  const Options options = resolve_settings({}, {{"HOROVOD_FUSION_THRESHOLD", "1024"},
                                                {"HOROVOD_STALL_CHECK_TIME_SECONDS", "9"},
                                                {"HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", "0"},
                                                {"HOROVOD_LOG_LEVEL", "fatal"},
                                                {"ROUNDEL_STALL_WARNING", "1m"}})
                              .options;
  EXPECT_EQ(options.fusion_threshold, 1024);
  EXPECT_EQ(options.stall_warning, 1min);
  EXPECT_GT(options.timeout, 24h * 365);
  EXPECT_EQ(options.log_level, LogLevel::error);
}

TEST(Settings, HorovodsShutdownTimeLimitsOnlyALateRank) {
  const auto with_shutdown = [](const char* seconds, Environment others = {}) {
    others["HOROVOD_STALL_SHUTDOWN_TIME_SECONDS"] = seconds;
    return resolve_settings({}, others);
  };
  EXPECT_EQ(with_shutdown("90").late_rank_timeout(), 90s);
  EXPECT_EQ(with_shutdown("90").options.timeout, Options().timeout);
  EXPECT_EQ(with_shutdown("7200").options.timeout, 2h);
  EXPECT_EQ(with_shutdown("90", {{"ROUNDEL_TIMEOUT", "5"}}).late_rank_timeout(), 5s);

  const Settings too_short = with_shutdown("59");
  EXPECT_EQ(too_short.late_rank_timeout(), no_limit);
  ASSERT_EQ(too_short.warnings.size(), 1);
  EXPECT_TRUE(mentions(too_short.warnings[0], {"will not end the job"}));

  const Settings disabled = with_shutdown("90", {{"HOROVOD_STALL_CHECK_DISABLE", "2"}});
  EXPECT_EQ(disabled.late_rank_timeout(), no_limit);
  EXPECT_EQ(disabled.options.stall_warning, no_limit);
  EXPECT_EQ(with_shutdown("90", {{"HOROVOD_STALL_CHECK_DISABLE", "0"}}).late_rank_timeout(), 90s);
  EXPECT_EQ(resolve_settings({}, {{"HOROVOD_STALL_CHECK_TIME_SECONDS", "0"}}).options.stall_warning,
            1s);
}

TEST(Settings, NondeterministicIsOffUnlessAskedForAndMustBeEqualOnAllRanks) {
  const char* name = "ROUNDEL_NONDETERMINISTIC";
  Options on_gpus;
  on_gpus.device = DeviceChoice::automatic;
  EXPECT_EQ(job_wide_settings(on_gpus).at(name), "false");
  EXPECT_EQ(job_wide_settings(resolve_settings(on_gpus, {{name, "1"}}).options).at(name), "true");
  EXPECT_EQ(job_wide_settings(resolve_settings({}, {{name, "1"}}).options).at(name), "false");
}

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

TEST(Settings, ABadValueIsAnErrorThatNamesTheVariable) {
  for (const char* name : {"ROUNDEL_FUSION_THRESHOLD", "ROUNDEL_TIMEOUT", "ROUNDEL_LOG_LEVEL",
                           "ROUNDEL_SHARED_MEMORY", "HOROVOD_FUSION_THRESHOLD"}) {
    for (const char* value : {"lots", "-5", "nan", "inf", "1e30", "12 parsecs", "1,5", "s", " "}) {
      const Settings settings = resolve_settings({}, {{name, value}});
      ASSERT_EQ(settings.errors.size(), 1) << name << '=' << value;
      EXPECT_TRUE(mentions(settings.errors[0], {name, value}));
    }
  }
}

TEST(Settings, AnUnknownNameIsAWarningWithTheNearestMatch) {
  const Settings settings = resolve_settings({}, {{"ROUNDEL_FUSION_TRESHOLD", "1"}, {"PATH", ""}});
  ASSERT_EQ(settings.warnings.size(), 1);
  EXPECT_TRUE(mentions(settings.warnings[0], {"_TRESHOLD", "nearest is ROUNDEL_FUSION_THRESHOLD"}));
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
  const std::string bytes = wire::encode(protocol::Ruling{{"a", "b"}, {{"c", "oops"}}, true});
  EXPECT_EQ(wire::decode<protocol::Ruling>(bytes).verdicts.at(0).error, "oops");
  for (std::size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_THROW(wire::decode<protocol::Ruling>(bytes.substr(0, length)), CommunicationError);
  }
  EXPECT_THROW(wire::decode<protocol::Ruling>(bytes + 'x'), CommunicationError);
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

TEST(Topology, GroupsRanksByMachineAndNameAndSharesOutCores) {
  const std::vector<Placement> places{
      {0, "a", {0, 1, 2}}, {1, "a", {0}}, {0, "a", {2}}, {0, "b", {1, 2}}};
  const Topology topology(places, 2);
  EXPECT_EQ(topology.nodes, (std::vector<std::vector<int>>{{0, 2}, {1}, {3}}));
  EXPECT_EQ(topology.local_rank, 1);
  EXPECT_DOUBLE_EQ(topology.core_share, 1.0 / 3);
  EXPECT_DOUBLE_EQ(Topology(places, 0).core_share, 1 + 1.0 / 2 + 1.0 / 3);
  EXPECT_EQ(Topology(std::vector<Placement>(6, {0, "a", {0, 1, 2, 3, 4, 5}}), 0).core_share, 1);
}

}  // namespace
}  // namespace roundel::testing
