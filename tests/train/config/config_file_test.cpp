// From a TOML file and a command line to flags, and back to the lines of config.toml.
#include "train/config/table/config_file.hpp"

#include <gtest/gtest.h>

#include <cstdlib>

#include "train/config/fixtures.hpp"
#include "train/config/merge_config.hpp"
#include "train/config/resolved_config.hpp"

namespace roundel::testing {
namespace {

train::Flags merged(const std::string& text, const std::string& line = "") {
  return train::merge_config(parse("--config a.toml " + line), text);
}

TEST(ConfigFile, TakesValuesAsAPersonWritesThem) {
  ::setenv("HOME", "/home/me", /*overwrite=*/1);
  const train::Flags flags = merged(R"(
      model = "mlp"
      data = '~/photos'
      global_batch = 1_024  # A comment.
      epochs = 1e2
      lr = 3e-4
      momentum = "0.5"
      betas = [0, 0.95]
      label-columns = ["price", 3]
      freeze = ["conv1.*", "bn1.*"]
      image-column = 2
      time-limit = 03:30:00
      checkpoint-interval = "2m"
      sync-bn = true
      no-recompute = false)");
  EXPECT_EQ(flags.model->name, "mlp");
  EXPECT_EQ(flags.data, "/home/me/photos");
  EXPECT_EQ(flags.global_batch, 1024);
  EXPECT_EQ(flags.epochs, 100);
  EXPECT_EQ(flags.lr, 3e-4);
  EXPECT_EQ(flags.momentum, 0.5);
  EXPECT_EQ(flags.betas, std::pair(0.0, 0.95));
  EXPECT_EQ(flags.label_columns, "price,3");
  EXPECT_EQ(flags.freeze, "conv1.*,bn1.*");
  EXPECT_EQ(flags.image_column, "2");
  EXPECT_EQ(flags.time_limit, 12600);
  EXPECT_EQ(flags.checkpoint_interval, 120);
  EXPECT_TRUE(flags.sync_bn && flags.recompute);
  EXPECT_FALSE(merged("label-columns = []").label_columns);
  EXPECT_TRUE(merged("out = 'a'", "--resume").resume);
}

TEST(ConfigFile, EveryRowReadsBackWhatItWrites) {
  for (const train::Setting& row : train::setting_table()) {
    const std::string value = row.is_switch() ? "true"
                              : row.is_choice ? row.range.substr(0, row.range.find(','))
                              : row.is_text() ? "a \"b\",\\é\n\x1b\u2028#'"
                              : row.placeholder == "B1,B2" ? "1e-07,0.30000000000000004"
                              : row.placeholder == "X"     ? "1e-07"
                              : row.flag == "--zero"       ? "3"
                                                           : "7";
    if (row.flag == "--config") continue;
    const std::string line = train::config_line(row, value);
    EXPECT_EQ(row.format(merged(line, row.flag == "--out" ? "" : "--out a")), value) << line;
  }
}

TEST(ConfigFile, TheCommandLineWinsAlsoOverWhatItExcludes) {
  EXPECT_EQ(merged("lr = 1", "--lr 2").lr, 2);
  EXPECT_FALSE(merged("sync-bn = true", "--sync-bn=false").sync_bn);
  EXPECT_FALSE(merged("adasum = true", "--no-adasum").adasum);
  EXPECT_FALSE(merged("global-batch = 8", "--batch-size 2").global_batch);
  EXPECT_FALSE(merged("batch-size = 8", "--global-batch 2").batch_size);
  EXPECT_FALSE(merged("steps = 8", "--epochs 2").steps);
  EXPECT_FALSE(merged("warmup-steps = 8", "--warmup-epochs 2").warmup_steps);
  EXPECT_FALSE(merged("warmup-epochs = 8", "--warmup-steps 2").warmup_epochs);
  EXPECT_FALSE(merged("val-split = 0.1", "--val-data a").val_split);
  EXPECT_FALSE(merged("val-data = 'a'", "--val-split 0.1").val_data);
  EXPECT_FALSE(merged("no-augment = true", "--augment flip").no_augment);
  EXPECT_FALSE(merged("augment = ['flip']", "--no-augment").augment);
  EXPECT_EQ(merged("label-smoothing = 0.1", "--loss bce").label_smoothing, 0);
  EXPECT_FALSE(merged("lora-alpha = 8", "--lora-rank 0").lora_alpha);
  EXPECT_FALSE(merged("adasum = true", "--local-steps 4").adasum);
  EXPECT_TRUE(merged("shard-optimizer = true", "--compress bf16").shard_optimizer);
  EXPECT_FALSE(merged("min-lr = 0.5", "--lr 0.25").min_lr);
  EXPECT_EQ(merged("min-lr = 0.5", "--lr 1").min_lr, 0.5);
}

TEST(ConfigFile, AFaultIsNamedWithItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"epoch = 1", "epoch: is not a setting; the nearest is epochs"},
      {"shuffle = false", "shuffle: is not a setting; the nearest is no-shuffle"},
      {"lr = -1", "lr: '-1' is not a number of at least 0"},
      {"lr = nan", "lr: 'nan' is not"},
      {"lr = true", "lr: 'true' is not"},
      {"lr = [1, 2]", "lr: takes one value"},
      {"epochs = 1.5", "epochs: '1.5' is not a whole number"},
      {"sync-bn = 'no'", "sync-bn: \"no\" is not true or false"},
      {"out = 1.10", "out: takes text, in quotes"},
      {"out = \"a\\u0000b\"", "out: holds a null character"},
      {"label-columns = ['a,b']", "label-columns: \"a,b\" holds a comma"},
      {"dtype = 'fp8'", "dtype: 'fp8' is none of"},
      {"model = cnn", "\"model = cnn\" is not TOML"},
      {"[=]", "\"[=]\" is not TOML"},
      {"[optimizer]\nlr = 1", "optimizer: is a table"},
      {"config = 'b.toml'", "config: one file of settings cannot name another"},
      {"batch_size = 2", "batch_size: is already set, in a.toml, line 1"},
      {"global-batch = 2", "global-batch: cannot be combined with batch-size"},
  };
  for (const auto& tested : cases) {
    expect_error([&] { merged(std::string("batch-size = 1\n") + tested.first); },
                 std::string("a.toml, line 2: ") + tested.second);
  }
  expect_error([] { merged("resume = true"); }, "--resume: needs --out");
}

TEST(ConfigFile, ARunOfAnEarlierReleaseIsSaidToHaveAnUnknownStart) {
  const train::Flags flags = parse("--data synthetic");
  train::ResolvedConfig config;
  update_config(config, resolve_settings(flags, open_task_data(flags), 1), {}, /*step=*/7);
  EXPECT_NE(config_text(config).find("#   An earlier release made steps 1 to 7"),
            std::string::npos);
}

TEST(UnknownFlags, GetASuggestionOnlyIfOneIsClose) {
  const std::pair<const char*, const char*> cases[] = {{"--learning-rate=1", "--lr"},
                                                       {"--batch_size", "--batch-size"},
                                                       {"--epohcs", "--epochs"},
                                                       {"--num-epochs", "--epochs"},
                                                       {"--LR", "--lr"},
                                                       {"--modle", "--model"},
                                                       {"--output_dir", "--out"},
                                                       {"--batch", "--batch-size"},
                                                       {"-seed", "--seed"}};
  for (const auto& tested : cases) {
    expect_error([&] { parse(tested.first); }, std::string("Did you mean ") + tested.second + "?");
  }
  expect_error([] { parse("--colour"); }, "is not a flag of this program; --help lists them");
}

}  // namespace
}  // namespace roundel::testing
