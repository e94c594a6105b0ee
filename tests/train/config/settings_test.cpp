// From a command line to the settings of a run, without MPI.
#include "train/config/settings.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/formats/strings.hpp"
#include "support/fixtures.hpp"
#include "train/batch_reader.hpp"
#include "train/config/fixtures.hpp"
#include "train/memory_check.hpp"
#include "train/tasks/task.hpp"

namespace roundel::testing {
namespace {

using namespace train;

Settings resolve(const std::string& line, int ranks = 1) {
  const Flags flags = parse("--data synthetic " + line);
  const TaskData task_data = open_task_data(flags);
  Settings settings = resolve_settings(flags, task_data, ranks);
  check_memory(settings, task_data, read_host_limits().memory, {ranks, MemoryOf::cpu, true});
  return settings;
}

TEST(Settings, TheRecipeDoesNotDependOnTheRankCount) {
  const TaskData task_data = open_task_data(parse("--data synthetic"));
  EXPECT_EQ(fingerprint(resolve("", 1), task_data), fingerprint(resolve("", 7), task_data));
  expect_error(
      [&] {
        check_same(fingerprint(resolve("--seed 010"), task_data),
                   fingerprint(resolve(""), task_data));
      },
      "--seed: must be the same on all ranks, but is 10 here and 0 on rank 0");
}

TEST(Settings, RanksCompareTheFlagsThatChangeTheResult) {
  const auto compare = [](const std::string& line) {
    const auto fingerprint_of = [](const std::string& flags) {
      return fingerprint(resolve(flags), open_task_data(parse("--data synthetic " + flags)));
    };
    check_same(fingerprint_of(line), fingerprint_of(""));
  };
  EXPECT_NO_THROW(compare("--threads 3 --out a --keep-checkpoints 9 --momentum 0.9 --seed 0"));
  const std::string differs = ": must be the same on all ranks, but is ";
  const std::pair<std::string, std::string> cases[] = {
      {"--model mlp", "--model" + differs + "mlp here and cnn"},
      {"--image-size 32", "--data" + differs},
      {"--batch-size 8", "--global-batch or --batch-size" + differs + "8 a step here and 256"},
      {"--epochs 1", "--steps or --epochs" + differs},
      {"--optimizer adam", "--optimizer" + differs + "adam here and nesterov"},
      {"--sync-bn", "--sync-bn" + differs + "true here and false"},
      {"--clip-norm 2", "--clip-norm" + differs + "2 here and inf"},
      {"--warmup-epochs 1", "--warmup-epochs" + differs + "256 steps"},
      {"--shard-optimizer", "or --local-steps" + differs + "'--shard-optimizer' here and ''"},
      {"--checkpoint-every 5", "--checkpoint-every" + differs + "5 here and 0"},
      {"--checkpoint-interval 1m", "--checkpoint-interval" + differs + "60 s here and 600 s"},
  };
  for (const auto& tested : cases) expect_error([&] { compare(tested.first); }, tested.second);
}

TEST(Settings, FieldsStartWithTheDefaultsOfTheirRows) {
  const Flags flags;
  EXPECT_EQ(flags.model->name, "cnn");
  EXPECT_EQ(flags.device, DeviceChoice::automatic);
  EXPECT_EQ(flags.precision, nn::Precision::fp32);
  EXPECT_EQ(flags.keep_checkpoints, 3);
  EXPECT_EQ(flags.checkpoint_interval, 600);
  for (const Setting& row : setting_table()) EXPECT_FALSE(row.argument(flags)) << row.flag;
}

// A row that was copied, and still names the other row's field, would leave its own flag unused.
TEST(Settings, EachRowSetsAFieldOfItsOwnAndNamesOnlyFlagsAndTasksThatExist) {
  const std::vector<Setting> table = setting_table();
  for (const Setting& row : table) {
    Flags flags;
    const std::string last_choice = row.range.substr(row.range.rfind(' ') + 1);
    const char* number = row.placeholder == "X"       ? "0.5"
                         : row.placeholder == "B1,B2" ? "0.5,0.5"
                         : row.flag == "--zero"       ? "3"
                                                      : "7";
    row.parse(flags, row.is_switch() ? "" : row.is_choice ? last_choice : number);
    for (const Setting& other : table) {
      static const Flags defaults;
      EXPECT_EQ(other.format(flags) != other.format(defaults), &other == &row)
          << row.flag << " and " << other.flag;
    }
    EXPECT_NO_THROW({
      if (!row.overridden_by.empty()) find_setting(table, row.overridden_by);
      std::ranges::for_each(row.tasks, find_task);
    }) << row.flag;
  }
}

TEST(Settings, AccumulationSplitsAGlobalBatchAndMultipliesABatchSize) {
  const Settings split = resolve("--global-batch 100 --accumulate 4", 3);
  EXPECT_EQ(split.batching.global_batch, 100);
  EXPECT_EQ(split.capacity, 9);
  const Settings multiplied = resolve("--batch-size 10 --accumulate 4", 3);
  EXPECT_EQ(multiplied.batching.global_batch, 120);
  EXPECT_EQ(multiplied.capacity, 10);
}

TEST(Settings, OnlyTheDefaultRateFollowsTheBatchAndTheOptimizer) {
  EXPECT_DOUBLE_EQ(resolve("--batch-size 16", 4).schedule.peak_rate, 0.025);
  EXPECT_DOUBLE_EQ(resolve("--batch-size 16 --lr=0.3", 4).schedule.peak_rate, 0.3);
  EXPECT_DOUBLE_EQ(resolve("--optimizer adamw").schedule.peak_rate, 1e-3);
  EXPECT_EQ(resolve("").schedule.warmup_steps, 128);
  EXPECT_EQ(resolve("--schedule constant").schedule.warmup_steps, 0);
}

TEST(Settings, ImageNetModelsScaleTheRateAndKeepPassesOf32) {
  const std::string resnet = "--model resnet18 --image-size 8";
  EXPECT_EQ(resolve(resnet, 2).micro_batches, 4);
  EXPECT_EQ(resolve(resnet, 2).capacity, 32);
  EXPECT_EQ(resolve(resnet + " --accumulate 1", 2).capacity, 128);
  EXPECT_DOUBLE_EQ(resolve(resnet + " --batch-size 32", 256).schedule.peak_rate, 3.2);
  EXPECT_EQ(resolve(resnet).schedule.warmup_steps, 5 * 256);
}

TEST(Settings, TheDefaultWarmUpShrinksWithTheRunAndALongGivenOneIsWarnedOf) {
  const std::string resnet = "--model resnet18 --image-size 8 --epochs 3";
  const Settings short_run = resolve(resnet);
  EXPECT_EQ(short_run.schedule.warmup_steps, std::llround(0.6 * 256));
  EXPECT_TRUE(short_run.notes.empty());
  const Settings given = resolve(resnet + " --warmup-epochs 5");
  EXPECT_EQ(given.schedule.warmup_steps, 5 * 256);
  ASSERT_EQ(given.notes.size(), 1U);
  EXPECT_NE(given.notes[0].find("is 1280 steps, but the run has only 768"), std::string::npos);
}

TEST(Settings, SyncBatchNormGroupsTheSameSamplesOnAnyRankCount) {
  const auto groups = [](const std::string& flags, int ranks) {
    const Settings settings = resolve("--model resnet18 --image-size 8 --sync-bn " + flags, ranks);
    std::vector<std::vector<std::int64_t>> all(settings.micro_batches);
    for (int rank = 0; rank < ranks; ++rank) {
      SampleOrder order(settings, {}, rank, ranks, settings.batching.steps_per_epoch() - 1);
      for (int pass = 0; pass < settings.micro_batches; ++pass) {
        std::vector<std::int64_t> batch;
        order(pass, batch);
        EXPECT_LE(std::ssize(batch), settings.capacity);
        all[pass].insert(all[pass].end(), batch.begin(), batch.end());
      }
    }
    return all;
  };
  for (const char* flags : {"", "--accumulate 3", "--global-batch 100 --accumulate 7"}) {
    for (const int ranks : {3, 4, 8}) EXPECT_EQ(groups(flags, ranks), groups(flags, 1)) << flags;
  }
  const Flags resumed = parse("--data synthetic --sync-bn --batch-size 10 --accumulate 2");
  EXPECT_EQ(resolve_settings(resumed, open_task_data(resumed), 1, 80).micro_batches, 2);
}

TEST(Settings, ABatchNormOverOneValueIsRefusedOrInALastBatchWarnedOf) {
  const std::string resnet = "--model resnet18 --image-size 32 ";
  expect_error([&] { resolve(resnet + "--batch-size 1", 2); }, "Pass --sync-bn");
  expect_error([&] { resolve(resnet + "--global-batch 7", 4); }, "one value a channel");
  expect_error([&] { resolve(resnet + "--global-batch 3 --accumulate 2 --sync-bn", 2); },
               "Take a larger batch");
  for (const char* sound : {"--batch-size 1 --sync-bn", "--batch-size 1 --image-size 33",
                            "--batch-size 1 --steps 0", "--global-batch 4"}) {
    EXPECT_TRUE(resolve(resnet + sound, 2).notes.empty()) << sound;
  }
  const Settings short_last = resolve(resnet + "--global-batch 5");  // Of 65,536 samples.
  ASSERT_EQ(short_last.notes.size(), 1U);
  EXPECT_NE(short_last.notes[0].find("the short last batch"), std::string::npos);
}

TEST(LearningCheck, FlagsAModelThatDoesNoBetterThanTheLabelsFrequencies) {
  const TaskData task_data = open_task_data(parse("--data synthetic"));  // Ten classes.
  const auto warning = [&](double accuracy, double loss, std::int64_t step = 1) {
    return learning_warning(step, {}, {1000 * loss, 1000 * accuracy, 0, 1000, 1000, 0}, task_data);
  };
  EXPECT_NE(warning(0.105, 2.31).find("has not learnt: its validation accuracy is 10.5%"),
            std::string::npos);
  EXPECT_EQ(warning(0.2, 2.31), "");
  EXPECT_EQ(warning(0.105, 1.5), "");
  EXPECT_EQ(warning(0.105, 2.31, /*step=*/0), "");
}

TEST(Printable, KeepsTextAndEscapesWhatCouldForgeALine) {
  EXPECT_EQ(escape_controls("caf\u00e9 \u732b"), "caf\u00e9 \u732b");
  EXPECT_EQ(escape_controls("a\nb\x1b[2J\xe9\u009b"), R"(a\nb\x1B[2J\xE9\xC2\x9B)");
  EXPECT_EQ(data::shell_quoted("runs/a-1"), "runs/a-1");
  EXPECT_EQ(data::shell_quoted("it's $x"), R"('it'\''s $x')");
  EXPECT_EQ(data::shell_quoted("a\n'b\\"), R"($'a\n\'b\\')");
}

TEST(SampleOrder, IsNewEachEpochUsesEachSampleOnceAndGroupsLengths) {
  Settings settings;
  settings.batching = {103, 10};
  std::vector<int> lengths(103);
  std::iota(lengths.begin(), lengths.end(), 0);
  for (const bool grouped : {false, true}) {
    SampleOrder order(settings, std::span(lengths).first(grouped ? 103 : 0), 0, 1, 0);
    std::array<std::vector<std::int64_t>, 2> epochs;
    std::int64_t widest = 0;
    for (int step = 0; step < 22; ++step) {
      std::vector<std::int64_t> batch;
      order(step, batch);
      const auto [shortest, longest] = std::ranges::minmax(batch);
      if (batch.size() == 10) widest = std::max(widest, longest - shortest);
      epochs[step / 11].insert(epochs[step / 11].end(), batch.begin(), batch.end());
    }
    EXPECT_EQ(widest < 13, grouped);
    EXPECT_NE(epochs[0], epochs[1]);
    for (const auto& epoch : epochs) EXPECT_TRUE(std::ranges::is_permutation(epoch, lengths));
  }
}

TEST(Settings, StepsWinOverEpochs) {
  const Settings early = resolve("--epochs 2 --steps 5");
  EXPECT_EQ(early.steps, 5);
  EXPECT_EQ(early.schedule.total_steps, 512);
  const Settings late = resolve("--epochs 2 --steps 600");
  EXPECT_EQ(late.epochs(), 3);
  EXPECT_EQ(late.schedule.total_steps, 600);
}

TEST(Settings, AKeptGlobalBatchIsCutIntoPassesOfTheBatchSize) {
  const Flags flags = parse("--data synthetic --batch-size 10");
  const TaskData task_data = open_task_data(flags);
  for (const auto& [ranks, passes, capacity] : {std::tuple{8, 1, 10}, {3, 3, 9}, {16, 1, 5}}) {
    const Settings settings = resolve_settings(flags, task_data, ranks, 80);
    EXPECT_EQ(settings.batching.global_batch, 80);
    EXPECT_EQ(settings.micro_batches, passes);
    EXPECT_EQ(settings.capacity, capacity);
  }
}

TEST(Settings, ATimeLimitTakesUnitsOrSlurmsForm) {
  const std::pair<std::string, double> cases[] = {
      {"90", 90},     {"1.5s", 1.5},      {"30m", 1800},        {"4h", 14400},
      {"2d", 172800}, {"3:30:05", 12605}, {"1-02:00:00", 93600}};
  for (const auto& [text, seconds] : cases) {
    EXPECT_EQ(parse("--time-limit " + text).time_limit, seconds) << text;
  }
}

TEST(Settings, BadFlagsAreNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"--learning-rate 1", "--learning-rate: is not a flag"},
      {"--lr", "--lr"},
      {"--out --epochs 1", "--out: needs a value"},
      {"--lr nan", "--lr: 'nan'"},
      {"--lr 0,1", "--lr: '0,1'"},
      {"--lr -1", "--lr: '-1'"},
      {"--dropout 1", "--dropout: '1'"},
      {"--clip-norm 0", "--clip-norm: '0'"},
      {"--epochs 1.5", "--epochs: '1.5'"},
      {"--batch-size 0", "--batch-size: '0'"},
      {"--seed -1", "--seed: '-1'"},
      {"--batch-size 1 --global-batch 1", "cannot be combined"},
      {"--model alexnet", "--model: 'alexnet' is none of"},
      {"--dtype fp8", "--dtype: 'fp8' is none of"},
      {"--resume", "--resume: needs --out"},
      {"--time-limit 1:30", "--time-limit: '1:30'"},
      {"--time-limit 0", "--time-limit: '0'"},
      {"--time-limit 5w", "--time-limit: '5w'"},
      {"--checkpoint-interval soon", "--checkpoint-interval: 'soon'"},
      {"--hidden-size 8", "--hidden-size: does not apply to --model cnn"},
      {"--model seq2seq --dropout 0.1", "--dropout: does not apply to --model seq2seq"},
      {"--checkpoint-every 0", "--checkpoint-every: '0'"},
      {"--device tpu", "--device: 'tpu' is none of"},
      {"--image-size 8", "samples of 1x8x8 do not suit --model cnn"},
      {"--image-size 4096 --batch-size 65536", "GiB on each rank"},
  };
  for (const auto& tested : cases) expect_error([&] { resolve(tested.first); }, tested.second);
}

TEST(Settings, DataMustFitTheModelAndItself) {
  const TemporaryFolder folder;
  const std::string data = "--model mlp --data " + write_dataset(folder / "a", {1, 2, 2}, {0, 4});
  EXPECT_EQ(open_task_data(parse(data)).classes, 5);
  EXPECT_EQ(open_task_data(parse(data), {10}).classes, 10);
  expect_error([&] { resolve(data + " --num-classes 4"); }, "/a: sample 1 has the label 4");
  expect_error([&] { resolve(data + " --image-size 3"); }, "--image-size: is 3");
  expect_error(
      [&] {
        resolve(data + " --val-data " + write_dataset(folder / "b", {1, 2, 3}, {0}));
      },
      "/b: its samples are 1x2x3");
  expect_error(
      [&] {
        resolve(data + " --val-data " + write_dataset(folder / "b", {1, 2, 2}, {5}));
      },
      "/b: sample 0 has the label 5");
}

}  // namespace
}  // namespace roundel::testing
