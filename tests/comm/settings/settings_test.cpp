#include <gtest/gtest.h>

#include "comm/settings/settings.hpp"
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

}  // namespace
}  // namespace roundel::testing
