// What a checkpoint records of the settings, and what a resumed run does with them.
#include "train/config/resume.hpp"

#include <gtest/gtest.h>

#include "train/config/fixtures.hpp"

namespace roundel::testing {
namespace {

using namespace train;

SavedSettings record(const Flags& flags, std::optional<std::int64_t> kept_global_batch = {}) {
  const TaskData task_data = open_task_data(flags);
  SavedSettings saved;
  record_settings(saved, resolve_settings(flags, task_data, 1, kept_global_batch), task_data);
  return saved;
}

SavedSettings record(const std::string& line) {
  return record(parse("--data synthetic --model mlp " + line));
}

SavedSettings record_resumed(const SavedSettings& saved, const std::string& line) {
  return record(inherit_flags(parse(line), saved), saved_count(saved, "--global-batch"));
}

// Released checkpoints hold these texts. Another spelling would make a resume see a change.
TEST(Resume, RecordsTheTextThatReleasedCheckpointsHold) {
  const FlagValues plain{
      {"--data", "synthetic"},     {"--dropout", "0"},          {"--dtype", "fp32"},
      {"--epochs", "10"},          {"--global-batch", "256"},   {"--lr", "0.1"},
      {"--model", "mlp"},          {"--momentum", "0.9"},       {"--num-classes", "10"},
      {"--optimizer", "nesterov"}, {"--schedule", "cosine"},    {"--seed", "0"},
      {"--warmup-epochs", "0.5"},  {"--weight-decay", "0.0005"}};
  EXPECT_EQ(record("").flags, plain);
  EXPECT_EQ(record("--compress none --powersgd-rank 4 --local-steps 0 --no-adasum --threads 1 "
                   "--out folder --time-limit 1h --no-tf32")
                .flags,
            plain);

  FlagValues more{{"--dropout", "0.12345679"}, {"--label-smoothing", "0"},
                  {"--compress", "powersgd"},  {"--powersgd-rank", "2"},
                  {"--no-shuffle", ""},        {"--checkpoint-interval", "600"}};
  more.insert(plain.begin(), plain.end());
  EXPECT_EQ(record("--dropout 0.123456789 --label-smoothing 0 --compress powersgd --no-shuffle "
                   "--checkpoint-interval 10m")
                .flags,
            more);
}

TEST(Resume, InheritsEverySavedSetting) {
  for (const char* line :
       {"--dropout 0.3 --sync-bn --image-size 9 --encoding latin1 --no-shuffle --no-augment "
        "--batch-size 7 --accumulate 3 --epochs 4 --steps 5 --seed 18446744073709551615 "
        "--optimizer "
        "adamw --lr 1e-7 --momentum 0.5 --weight-decay 0 --label-smoothing 0.1 --schedule step "
        "--warmup-epochs 0 --clip-norm 2 --clip-value 3 --compress bf16 --shard-optimizer --dtype "
        "bf16 --checkpoint-every 8 --checkpoint-interval 1.5s --keep-checkpoints 9",
        "--val-data synthetic --patience 2 --adasum", "--compress powersgd --powersgd-rank 5",
        "--model seq2seq --hidden-size 4 --vocab-size 9 --max-conversations 6 --local-steps 2"}) {
    const SavedSettings saved = record(line);
    EXPECT_EQ(record_resumed(saved, "").flags, saved.flags) << line;
  }
}

TEST(Resume, AGivenFlagReplacesTheSavedOneAndThoseThatItOverrides) {
  const SavedSettings saved = record("--batch-size 8 --steps 5 --shard-optimizer --seed 3");
  const Flags flags =
      inherit_flags(parse("--global-batch 8 --epochs 2 --no-shard-optimizer --seed 0"), saved);
  EXPECT_FALSE(flags.batch_size);
  EXPECT_FALSE(flags.steps);
  EXPECT_FALSE(flags.shard_optimizer);
  EXPECT_EQ(flags.seed, 0U);
  expect_error([&] { inherit_flags(parse("--adasum"), saved); }, "needs --lr too");
}

TEST(Resume, AChangeIsUsedWarnedOfOrRefusedAsItsRowSays) {
  const SavedSettings saved = record("");
  const auto changes = [&](const std::string& line) {
    return check_same_run(saved, record_resumed(saved, line), "checkpoint");
  };
  EXPECT_TRUE(changes("--keep-checkpoints 1 --threads 1").empty());
  EXPECT_EQ(changes("--no-augment"),
            std::vector<std::string>{"--no-augment was not given and is now given"});
  expect_error([&] { changes("--seed 1"); }, "another run: --seed was 0 and is now 1. To start");
  expect_error([&] { changes("--global-batch 2 --lr 0.1"); },
               "--global-batch was 256 and is now 2");
}

TEST(Resume, ABadSavedFlagIsBlamedOnTheCheckpoint) {
  const auto inherit = [](const std::string& flag, const std::string& value) {
    inherit_flags({}, {{{flag, value}}, {}});
  };
  expect_error([&] { inherit("--lr", "-1"); }, "--resume: the checkpoint's --lr: '-1' is not");
  expect_error([&] { inherit("--sync-bn", "2"); }, "the checkpoint's --sync-bn: takes no value");
  expect_error([&] { inherit("--new", "1"); }, "the checkpoint's --new: is not a flag");
}

}  // namespace
}  // namespace roundel::testing
